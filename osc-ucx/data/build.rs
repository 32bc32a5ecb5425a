fn main() {
    const SOURCE: &str = "src/reduction/wide.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    cc::Build::new().file(SOURCE).warnings_into_errors(true).compile("osc_data_wide");
}
