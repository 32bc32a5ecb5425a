//! The cache: what it keeps, and when it lets go.

use std::collections::HashSet;
use std::sync::Arc;

use ffi_headers::mpi::MPI_Datatype;
use osc_data::Layout;

use crate::host::{self, create, handle};

fn vector(count: usize) -> MPI_Datatype {
    create!(PMPI_Type_vector(count as i32, 1, 2, handle("int")))
}

/// Looks a type up often enough for it to be cached, however cheap it is.
fn settled(datatype: MPI_Datatype) -> Arc<Layout> {
    (0..40).for_each(|_| drop(host::layout(datatype)));
    host::layout(datatype).unwrap()
}

pub fn a_reused_handle_is_not_confused() {
    let mut addresses = HashSet::new();
    for count in 1..1000 {
        let datatype = vector(count);
        addresses.insert(datatype);
        assert_eq!(host::layout(datatype).unwrap().size(), 4 * count);
        assert_eq!(settled(datatype).size(), 4 * count);
        host::free(datatype);
    }
    assert!(addresses.len() < 999, "no address was reused, so nothing was shown");
}

pub fn a_layout_is_kept_until_its_type_is_freed() {
    let datatype = vector(5);
    let layout = settled(datatype);
    assert!(Arc::ptr_eq(&layout, &host::layout(datatype).unwrap()));
    host::free(create!(PMPI_Type_dup(datatype)));
    assert_eq!(Arc::strong_count(&layout), 2);
    host::free(datatype);
    assert_eq!((Arc::strong_count(&layout), layout.size()), (1, 20));
}

pub fn threads_share_one_layout() {
    for count in 1..100 {
        let shared = vector(count).expose_provenance();
        let work = || {
            let own = vector(count + 1);
            assert_eq!(settled(own).size(), 4 * count + 4);
            host::free(own);
            settled(std::ptr::with_exposed_provenance_mut(shared))
        };
        let layouts =
            std::thread::scope(|scope| [(); 3].map(|()| scope.spawn(work)).map(|thread| thread.join().unwrap()));
        assert!(layouts.iter().all(|layout| layout.size() == 4 * count && Arc::ptr_eq(layout, &layouts[0])));
        host::free(std::ptr::with_exposed_provenance_mut(shared));
        assert_eq!(Arc::strong_count(&layouts[0]), layouts.len());
    }
}
