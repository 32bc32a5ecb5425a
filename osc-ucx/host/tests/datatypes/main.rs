//! The datatype decoder against the real host, in a singleton MPI process.
#![allow(unsafe_code)]

mod derived;
mod host;
mod lifetimes;
mod predefined;

/// One test, because a process can start and end MPI only once.
#[test]
fn the_decoder_agrees_with_the_host() {
    host::start();
    ompi_host::datatype::init();
    predefined::every_named_type_has_its_element();
    predefined::reductions_match_the_host();
    predefined::fortran_kinds_are_predefined();
    predefined::other_handles_are_not_predefined();
    derived::random_types_pack_alike();
    derived::markers_set_the_extent();
    derived::long_chains_collapse();
    derived::exponential_types_are_refused();
    lifetimes::a_reused_handle_is_not_confused();
    lifetimes::a_layout_is_kept_until_its_type_is_freed();
    lifetimes::threads_share_one_layout();
    host::finish();
}
