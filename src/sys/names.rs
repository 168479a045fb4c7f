//! Name lookups in a statically linked binary.

/// Call before looking up a host or a user. A static glibc can crash in a module such as
/// `nss_systemd`, so it is held to the sources that it has built in.
pub fn prepare() {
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
