//! Keeps a statically linked glibc from loading modules, and from preparing to.

/// Call before looking up a host or a user. A static glibc can crash in a module such as
/// `nss_systemd`, so it is held to the sources that it has built in.
pub fn prepare_lookup() {
    #[cfg(static_glibc)]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                sources: *const libc::c_char,
            ) -> libc::c_int;
        }
        static PREPARED: std::sync::Once = std::sync::Once::new();
        // SAFETY: the strings are static, and no lookup is under way until this has run.
        PREPARED.call_once(|| unsafe {
            __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr());
            __nss_configure_lookup(c"passwd".as_ptr(), c"files".as_ptr());
        });
    }
}

/// Up to 2.36, glibc starts by reading /proc/self/exe, in case a module's path has `$ORIGIN` in it.
/// `build.rs` puts this in that function's place. It gives glibc's own answer for "unknown".
#[cfg(static_glibc)]
#[unsafe(no_mangle)]
extern "C" fn __wrap__dl_get_origin() -> isize {
    -1
}
