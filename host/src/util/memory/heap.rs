//! Returns freed heap memory to the system after a burst, such as a compile or a long list.

use std::time::Duration;

/// Long enough for the store to commit, and so free, the changes that it has buffered.
const RELEASE_DELAY: Duration = Duration::from_secs(1);

/// Trims the heap. Only glibc needs this: it keeps freed pages while any page above them is in use.
pub fn release() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code, reason = "malloc_trim has no safe wrapper")]
    // SAFETY: `malloc_trim` takes no pointers, locks each arena itself, and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Calls [`release`] in the background, after [`RELEASE_DELAY`].
pub fn release_soon() {
    tokio::spawn(async {
        tokio::time::sleep(RELEASE_DELAY).await;
        tokio::task::spawn_blocking(release);
    });
}
