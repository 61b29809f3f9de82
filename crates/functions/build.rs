//! Compiles `crates/extension` to the file that Python imports. Cargo cannot yet give one crate another's shared library.

use std::env;
use std::error::Error;
use std::process::Command;

const SOURCE: &str = "../extension/src";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SOURCE}");
    let library = format!("{}/slatemill_extension.so", env::var("OUT_DIR")?);
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args([&format!("{SOURCE}/lib.rs"), "--target", &env::var("TARGET")?, "-o", &library]);
    rustc.args([
        "--edition=2024",
        "--crate-type=cdylib",
        "--cap-lints=allow",
        "-Ctarget-feature=-crt-static",
    ]);
    rustc.args(["-O", "-Clto", "-Cpanic=abort", "-Cstrip=symbols", "-Clink-arg=-nostartfiles"]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    if env::var("CARGO_CFG_TARGET_OS")? != "linux" || !rustc.status()?.success() {
        println!("cargo::warning=the extension module is not built, so Python functions will be slower");
        // Python refuses an empty file.
        std::fs::write(library, [])?;
    }
    Ok(())
}
