//! The canonical ABI of `kreflex:plugin@1.0.0`, and the only `unsafe` code in this crate.
//!
//! Three functions over strings do not justify a bindings generator in every plugin's build.
//! A string that crosses the boundary is a `Box<[u8]>`, and whoever receives it frees it.

use std::alloc::{self, Layout};
use std::ptr;
use std::sync::Once;

use crate::Level;

#[link(wasm_import_module = "kreflex:plugin/host@1.0.0")]
unsafe extern "C" {
    #[link_name = "log"]
    fn host_log(level: u32, message: *const u8, len: usize);
    #[link_name = "query"]
    fn host_query(request: *const u8, len: usize, response: *mut Returned);
}

/// The layout of `result<string, string>`, and of `result<bool, string>` with the bool in `first`.
#[repr(C)]
#[derive(Default)]
pub struct Returned {
    failed: u8,
    first: usize,
    len: usize,
}

impl Returned {
    fn text(failed: bool, text: String) -> Self {
        let len = text.len();
        let first = Box::into_raw(text.into_bytes().into_boxed_slice()).expose_provenance();
        Self { failed: failed.into(), first, len }
    }

    /// # Safety
    /// `self` must contain a string that nothing else owns.
    unsafe fn into_bytes(self) -> Vec<u8> {
        unsafe { own(ptr::with_exposed_provenance_mut(self.first), self.len) }
    }
}

/// # Safety
/// Unless `len` is 0, `start` must be an unowned allocation of exactly `len` bytes.
unsafe fn own(start: *mut u8, len: usize) -> Vec<u8> {
    if len == 0 {
        return Vec::new();
    }
    unsafe { Vec::from_raw_parts(start, len, len) }
}

pub(crate) fn log(level: Level, message: &str) {
    let level = match level {
        Level::Debug => 0,
        Level::Info => 1,
        Level::Warn => 2,
        Level::Error => 3,
    };
    // SAFETY: the host only reads the string, and only during the call.
    unsafe { host_log(level, message.as_ptr(), message.len()) }
}

pub(crate) fn query(request: &str) -> Result<Vec<u8>, String> {
    let mut response = Returned::default();
    // SAFETY: the host fills `response` with a string from `cabi_realloc`, which is then ours.
    unsafe {
        host_query(request.as_ptr(), request.len(), &mut response);
        if response.failed == 0 {
            Ok(response.into_bytes())
        } else {
            Err(String::from_utf8_lossy(&response.into_bytes()).into_owned())
        }
    }
}

/// # Safety
/// `event` and `len` must be the arguments of an exported function.
pub unsafe fn serve_filter(
    event: *mut u8,
    len: usize,
    filter: impl FnOnce(&[u8]) -> Result<bool, String>,
) -> *mut Returned {
    log_panics();
    let returned = match filter(&unsafe { own(event, len) }) {
        Ok(passes) => Returned { first: passes.into(), ..Returned::default() },
        Err(message) => Returned::text(true, message),
    };
    Box::into_raw(Box::new(returned))
}

/// # Safety
/// `event` and `len` must be the arguments of an exported function.
pub unsafe fn serve_trigger(
    event: *mut u8,
    len: usize,
    trigger: impl FnOnce(&[u8]) -> Result<String, String>,
) -> *mut Returned {
    log_panics();
    let returned = match trigger(&unsafe { own(event, len) }) {
        Ok(outcome) => Returned::text(false, outcome),
        Err(message) => Returned::text(true, message),
    };
    Box::into_raw(Box::new(returned))
}

/// # Safety
/// `returned` must come from [`serve_filter`] or [`serve_trigger`], and not be used again.
pub unsafe fn free_returned(returned: *mut Returned) {
    // A verdict has a `len` of 0, so it is never taken for a pointer.
    drop(unsafe { Box::from_raw(returned).into_bytes() });
}

/// A panic aborts in wasm, and the host would see no more than an `unreachable` trap.
fn log_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        std::panic::set_hook(Box::new(|panic| {
            let cause = panic.payload_as_str().unwrap_or("no message");
            let message = match panic.location() {
                Some(location) => format!("panicked at {location}: {cause}"),
                None => format!("panicked: {cause}"),
            };
            log(Level::Error, &message);
        }));
    });
}

/// The host calls this to allocate the strings that it passes in.
#[unsafe(no_mangle)]
unsafe extern "C" fn cabi_realloc(old: *mut u8, old_len: usize, align: usize, new_len: usize) -> *mut u8 {
    // SAFETY: the canonical ABI promises a power-of-two `align`, and that `old` came from here.
    unsafe {
        let old_layout = Layout::from_size_align_unchecked(old_len, align);
        let new_layout = Layout::from_size_align_unchecked(new_len, align);
        let new = match (old_len, new_len) {
            (0, 0) => ptr::without_provenance_mut(align),
            (0, _) => alloc::alloc(new_layout),
            (_, 0) => {
                alloc::dealloc(old, old_layout);
                ptr::without_provenance_mut(align)
            }
            _ => alloc::realloc(old, old_layout, new_len),
        };
        if new.is_null() {
            alloc::handle_alloc_error(new_layout);
        }
        new
    }
}
