/// Exports the functions `filter`, `trigger` or both as the plugin's entry points.
///
/// - `fn filter(event: Event<O, C>) -> Result<bool>` returns whether the event passes.
/// - `fn trigger(event: Event<O, C>) -> Result<R>` returns what to do. `R` is one action, an
///   `Option` or `Vec` of actions, or an [`Outcome`](crate::Outcome).
///
/// ```
/// use kreflex_sdk::prelude::*;
///
/// fn filter(event: Event) -> Result<bool> {
///     Ok(event.name().starts_with("team-"))
/// }
///
/// fn trigger(event: Event) -> Result<Log> {
///     Ok(Log::new(format!("hello, {}", event.name())))
/// }
///
/// export!(filter, trigger);
/// ```
#[macro_export]
macro_rules! export {
    // The name goes twice: once to be matched, and once to keep the caller's hygiene.
    ($($function:ident),+ $(,)?) => {
        $($crate::export!(@one $function $function);)+
    };
    (@one filter $function:ident) => {
        $crate::export!(@abi "filter" $function filter serve_filter FILTER_WORLD);
    };
    (@one trigger $function:ident) => {
        $crate::export!(@abi "trigger" $function trigger serve_trigger TRIGGER_WORLD);
    };
    (@one $other:ident $function:ident) => {
        compile_error!(concat!(
            "a plugin exports `filter` or `trigger`, not `", stringify!($other), "`; rename the function"
        ));
    };
    (@abi $name:literal $function:ident $call:ident $serve:ident $world:ident) => {
        // Native builds export nothing, but still check the signature and count it as used.
        #[cfg(not(target_arch = "wasm32"))]
        const _: fn(&[u8]) = |event| {
            let _ = $crate::__private::$call($function, event);
        };

        #[cfg(target_arch = "wasm32")]
        const _: () = {
            use $crate::__private::Returned;

            #[unsafe(export_name = $name)]
            unsafe extern "C" fn call(event: *mut u8, len: usize) -> *mut Returned {
                // SAFETY: the host passes a string that it got from `cabi_realloc`.
                unsafe {
                    $crate::__private::$serve(event, len, |event| {
                        $crate::__private::$call($function, event)
                    })
                }
            }

            #[unsafe(export_name = concat!("cabi_post_", $name))]
            unsafe extern "C" fn free(returned: *mut Returned) {
                // SAFETY: the host passes what `call` returned, once.
                unsafe { $crate::__private::free_returned(returned) }
            }

            #[cfg(target_env = "p2")]
            #[unsafe(link_section = concat!("component-type:kreflex-sdk:", $name))]
            static WORLD: [u8; $crate::__private::$world.len()] = $crate::__private::$world;
        };
    };
}
