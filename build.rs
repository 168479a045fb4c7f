//! Links the release binary statically, with the code of a run packed together. Loading libraries
//! and faulting in scattered code would otherwise be the largest costs of a run.
//!
//! `-C target-feature=+crt-static` also links statically, but only from a config file, and
//! `cargo install --git` reads none. `LOCKRUN_DYNAMIC=1` turns this off.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-env-changed=LOCKRUN_DYNAMIC");
    println!("cargo::rustc-check-cfg=cfg(static_glibc)");
    let setting = |name| env::var(name).unwrap_or_default();
    let wanted = setting("PROFILE") == "release" && setting("LOCKRUN_DYNAMIC").is_empty();
    let native_glibc =
        setting("TARGET") == setting("HOST") && setting("TARGET").ends_with("-linux-gnu");
    if !(wanted && native_glibc && static_glibc_resolves_names()) {
        return Ok(());
    }
    // rustc asks for these as shared libraries. Linker scripts of the same names redirect it.
    let scripts = PathBuf::from(setting("OUT_DIR"));
    for library in ["gcc_s", "util", "rt", "pthread", "m", "dl", "c"] {
        fs::write(
            scripts.join(format!("lib{library}.so")),
            "GROUP(-l:libm.a -l:libc.a -l:libgcc_eh.a -l:libgcc.a)",
        )?;
    }
    println!("cargo::rerun-if-changed=hot-code.ld");
    let layout = format!("-T{}/hot-code.ld", setting("CARGO_MANIFEST_DIR"));
    let libraries = format!("-L{}", scripts.display());
    for argument in [&libraries, &layout, "-static", "-no-pie", "-Wl,--wrap=_dl_get_origin"] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    println!("cargo::rustc-cfg=static_glibc");
    Ok(())
}

/// Since 2.34, glibc reads /etc/hosts and asks DNS without loading a module.
fn static_glibc_resolves_names() -> bool {
    let ask = |program, argument| {
        let output = Command::new(program).arg(argument).output().ok()?;
        Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
    };
    let minor_version = ask("getconf", "GNU_LIBC_VERSION")
        .and_then(|version| version.split('.').nth(1)?.parse::<u32>().ok());
    minor_version >= Some(34)
        && ask("cc", "-print-file-name=libc.a").is_some_and(|path| path.starts_with('/'))
}
