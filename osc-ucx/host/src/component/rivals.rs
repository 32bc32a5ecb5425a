//! The other osc components of the job, and which of them could use a fabric that UCX does not drive.

use std::ffi::{CStr, c_int, c_void};
use std::fmt::{self, Display, Formatter};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, ptr};

use ffi_headers::mca::{self, OMPI_ERR_NOT_AVAILABLE, opal_info_t};
use ffi_headers::mpi::{MPI_Comm, MPI_Win};
use parking_lot::Mutex;

use super::{presence, selection};
use crate::library::symbol;
use crate::{Comm, Version, guard, object, version};

pub(super) type Query = mca::ompi_osc_base_component_query_fn_t;

/// The PCI drivers of Omni-Path, True Scale, EFA and Slingshot.
const FABRIC_DRIVERS: [&str; 5] = ["hfi1", "ib_qib", "efa", "cxi_core", "cxi_ss1"];

static HAS_THREAD_MULTIPLE: AtomicBool = AtomicBool::new(false);
static STOCK_QUERY: Mutex<Option<Query>> = Mutex::new(None);

/// An osc component that reaches other hosts through libfabric or PSM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FabricRival {
    /// The component's name.
    pub name: &'static str,
    transport: &'static str,
}

impl Display for FabricRival {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        write!(formatter, "osc/{} over {}", self.name, self.transport)
    }
}

impl FabricRival {
    /// The one that would get this process's windows across hosts, if it can be trusted with them. Only after `MPI_Init`.
    pub fn find() -> Option<Self> {
        Offer::of_this_process().rival()
    }
}

/// What Open MPI has started in this process.
#[derive(Clone, Copy, Default)]
struct Offer {
    is_version_4: bool,
    has_rdma: bool,
    has_pt2pt: bool,
    has_btl_ofi: bool,
    /// The MTL of pml/cm, if that carries the job's messages.
    mtl: Option<&'static str>,
    is_mtl_named: bool,
    has_fabric_device: bool,
    has_thread_multiple: bool,
}

impl Offer {
    fn of_this_process() -> Self {
        let is_open = |wanted: &str| others().any(|(name, _)| name == wanted);
        let mtl = selected_mtl().map(|name| format!("mtl/{name}"));
        Self {
            is_version_4: version() == Ok(Version::V4),
            has_rdma: is_open("rdma"),
            has_pt2pt: is_open("pt2pt"),
            has_btl_ofi: started_btls().iter().any(|name| name == "ofi"),
            mtl: ["mtl/ofi", "mtl/psm2", "mtl/psm"].into_iter().find(|known| mtl.as_deref() == Some(known)),
            is_mtl_named: selection::requires("mtl", "ofi") || selection::requires("pml", "cm"),
            has_fabric_device: FABRIC_DRIVERS.into_iter().any(has_device_of),
            has_thread_multiple: HAS_THREAD_MULTIPLE.load(Ordering::Relaxed),
        }
    }

    fn rival(self) -> Option<FabricRival> {
        // On plain Ethernet, version 4 starts libfabric's software providers unasked. btl/ofi then aborts at the first
        // atomic, and mtl/ofi is only TCP again. Later versions leave those providers out.
        let is_libfabric_real = !self.is_version_4 || self.has_fabric_device;
        // Without btl/ofi, osc/rdma declines on version 4, and uses btl/tcp later. Beside PSM2 it yields to osc/pt2pt.
        if self.has_rdma && self.has_btl_ofi && !(self.has_pt2pt && self.mtl == Some("mtl/psm2")) {
            return is_libfabric_real.then_some(FabricRival { name: "rdma", transport: "btl/ofi" });
        }
        let transport = self.mtl.filter(|&mtl| mtl != "mtl/ofi" || is_libfabric_real || self.is_mtl_named)?;
        // With MPI_THREAD_MULTIPLE, osc/pt2pt bids for a window and then refuses to make it.
        (self.has_pt2pt && !self.has_thread_multiple).then_some(FabricRival { name: "pt2pt", transport })
    }
}

fn has_device_of(driver: &str) -> bool {
    let mut entries = fs::read_dir(format!("/sys/bus/pci/drivers/{driver}")).into_iter().flatten().flatten();
    // A device is listed by its bus address, such as 0000:3b:00.0.
    entries.any(|entry| entry.file_name().as_encoded_bytes().contains(&b':'))
}

/// The name of the component that gets a window if this one declines it. `ask` calls one component's query.
pub(super) fn highest_bidder(ask: impl Fn(Query) -> c_int) -> Option<String> {
    let bids = others().map(|(name, query)| (ask(query), name)).filter(|(bid, _)| *bid >= 0);
    // The host gives a tie to the earlier component.
    bids.reduce(|best, next| if next.0 > best.0 { next } else { best }).map(|(_, name)| name)
}

/// Notes the thread level, and keeps the stock component from bidding where the host has opened it beside this one.
///
/// Its query would start a second UCX context, print an error where there is no RDMA device, and win a tie.
///
/// # Safety
/// The host is initialising the osc components, which it does one at a time.
pub(super) unsafe fn init(own_name: &CStr, has_thread_multiple: bool) {
    HAS_THREAD_MULTIPLE.store(has_thread_multiple, Ordering::Relaxed);
    // SAFETY: the caller's promise; the components' structures are writable.
    unsafe {
        let components = object::osc_components();
        let named =
            |name: &CStr| components.iter().copied().find(|&found| name_of(found.cast()) == name.to_string_lossy());
        if let (Some(stock), Some(_)) = (named(c"ucx"), named(own_name))
            && !ptr::fn_addr_eq((*stock).osc_query, query_stock as Query)
        {
            *STOCK_QUERY.lock() = Some((*stock).osc_query);
            (*stock).osc_query = query_stock;
        }
    }
}

/// Lets the stock component bid only for a window that may have ranks without this one, since it bids there too.
unsafe extern "C" fn query_stock(
    win: MPI_Win,
    base: *mut *mut c_void,
    size: usize,
    disp_unit: isize,
    comm: MPI_Comm,
    info: *mut opal_info_t,
    flavor: c_int,
) -> c_int {
    // SAFETY: these are the host's arguments for a query.
    guard(|| unsafe {
        let stock = *STOCK_QUERY.lock();
        match stock {
            Some(query) if presence::may_lack_component(Comm::from_raw(comm)) => {
                query(win, base, size, disp_unit, comm, info, flavor)
            }
            _ => OMPI_ERR_NOT_AVAILABLE,
        }
    })
}

/// The components that could take a window from this one, by name.
pub(super) fn others() -> impl Iterator<Item = (String, Query)> {
    // osc/monitoring only wraps the winner, and would ask this component again.
    let is_other = |name: &str| !name.starts_with("ucx") && name != "monitoring";
    // SAFETY: the host changes the list only while it starts or ends the components, which it does one at a time.
    let open = unsafe { object::osc_components() };
    // SAFETY: the components stay open until finalize.
    open.into_iter()
        .map(|found| unsafe { (name_of(found.cast()), (*found).osc_query) })
        .filter(move |(name, _)| is_other(name))
}

fn selected_mtl() -> Option<String> {
    // SAFETY: the symbol points to an open component, or is null once pml/cm has been closed.
    unsafe {
        let selected =
            *symbol(c"ompi_mtl_base_selected_component").cast::<*const mca::mca_base_component_t>().as_ref()?;
        (!selected.is_null()).then(|| name_of(selected))
    }
}

fn started_btls() -> Vec<String> {
    let list = symbol(c"mca_btl_base_modules_initialized").cast::<u8>();
    // SAFETY: the symbol is a list, or all zero if no BTL was ever opened. Each item adds a pointer to its component.
    unsafe {
        if list.is_null() || object::references(list.cast()).load(Ordering::Relaxed) == 0 {
            return Vec::new();
        }
        object::components(list).into_iter().map(|component| name_of(component)).collect()
    }
}

/// # Safety
/// `component` is an open component of any framework.
unsafe fn name_of(component: *const mca::mca_base_component_t) -> String {
    // SAFETY: every component starts with this header.
    let name = unsafe { &(*component).mca_component_name };
    CStr::from_bytes_until_nul(name).unwrap_or_default().to_string_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::Offer;

    fn rival(offer: Offer) -> String {
        offer.rival().map_or("none".into(), |rival| rival.to_string())
    }

    #[test]
    fn version_4_needs_a_fabric_device_or_a_named_mtl() {
        let ethernet =
            Offer { is_version_4: true, has_rdma: true, has_pt2pt: true, mtl: Some("mtl/ofi"), ..Offer::default() };
        assert_eq!(rival(ethernet), "none");
        assert_eq!(rival(Offer { is_mtl_named: true, ..ethernet }), "osc/pt2pt over mtl/ofi");
        assert_eq!(rival(Offer { is_mtl_named: true, has_btl_ofi: true, ..ethernet }), "none");
        assert_eq!(rival(Offer { has_fabric_device: true, has_btl_ofi: true, ..ethernet }), "osc/rdma over btl/ofi");
    }

    #[test]
    fn omni_path_on_version_4_goes_to_pt2pt_unless_that_would_refuse() {
        let started = Offer { has_rdma: true, has_pt2pt: true, has_btl_ofi: true, ..Offer::default() };
        let omni_path = Offer { is_version_4: true, mtl: Some("mtl/psm2"), has_fabric_device: true, ..started };
        assert_eq!(rival(omni_path), "osc/pt2pt over mtl/psm2");
        assert_eq!(rival(Offer { has_thread_multiple: true, ..omni_path }), "none");
        assert_eq!(rival(Offer { has_pt2pt: false, has_btl_ofi: false, ..omni_path }), "none");
    }
}
