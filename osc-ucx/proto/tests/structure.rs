//! Rules about the crate that its types do not enforce.

use osc_proto::policy::{Domain, RouteKind};
use osc_proto::protocol::table;
use std::fs;
use std::path::{Path, PathBuf};

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// They may `synchronize` with the GPU, whose work on the component's own stream depends on no other rank.
#[test]
fn no_layer_below_the_epochs_waits() {
    let waits = ["origin.run(", ".wait(", ".wait_for(", ".wait_as(", ".try_wait(", ".wait_inside(", "memory.atomic("];
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for file in ["memory", "regions", "channel", "route"].iter().flat_map(|layer| files_under(&source.join(layer))) {
        let code = fs::read_to_string(&file).unwrap();
        assert_eq!(waits.iter().find(|wait| code.contains(**wait)), None, "{} waits", file.display());
    }
}

#[test]
fn the_manual_shows_the_protocols_that_are_selected() {
    let pages = files_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs"));
    let table = table(RouteKind::Rdma, Domain::Mixed).join("\n");
    let has_table = |page: &PathBuf| fs::read_to_string(page).is_ok_and(|text| text.contains(&table));
    assert!(pages.iter().any(has_table), "no page of the manual has this table:\n{table}");
}
