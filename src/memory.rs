//! Gives freed memory back to the system, so that a daemon's size follows its load.

use std::time::Duration;

const EVERY: Duration = Duration::from_secs(2);

/// glibc keeps whatever lies below its highest live allocation, so one burst would set the size for good.
pub(crate) async fn keep_trimmed() {
    loop {
        tokio::time::sleep(EVERY).await;
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        #[allow(unsafe_code)]
        // SAFETY: it takes no pointer, locks each arena, and touches only memory that is free.
        unsafe {
            nix::libc::malloc_trim(0);
        }
    }
}
