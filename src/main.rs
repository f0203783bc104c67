//! The `outgate` binary.

fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if cfg!(target_feature = "crt-static") {
        find_accounts_in_files_only();
    }
    outgate::main()
}

/// Keeps a static glibc from loading the modules that `/etc/nsswitch.conf` names. They belong to
/// the machine's own C library, and some, such as systemd's, crash a static program.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "no crate wraps this function of <nss.h>")]
fn find_accounts_in_files_only() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }

    for database in [c"passwd", c"group"] {
        // SAFETY: Both strings end in a NUL and last as long as the program. No other thread
        // exists yet, so no lookup is under way.
        let status = unsafe { __nss_configure_lookup(database.as_ptr(), c"files".as_ptr()) };
        assert_eq!(status, 0, "glibc has no memory for its list of services");
    }
}
