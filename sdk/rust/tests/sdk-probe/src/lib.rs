//! Exercises the parts of the SDK that exist only in wasm. The cases are in `sdk-probe.test.yaml`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use kreflex_sdk::prelude::*;

fn filter(event: Event) -> Result<bool> {
    check_for_leaks(&event)?;
    ensure!(event.name() != "filter-error", "the filter said nø");
    Ok(event.name() != "filtered")
}

fn trigger(event: Event) -> Result<Outcome> {
    check_for_leaks(&event)?;
    match event.name() {
        "panic" => panic!("out of {}", "cheese"),
        "error" => Err(anyhow!("the cause").context("the effect")),
        "logs" => {
            warn!("blåbær 🫐");
            info!("");
            Ok(Outcome::new())
        }
        _ => {
            let denied = query::get::<Value>(Target::new("v1", "Secret", "any")).err();
            let report = json!({
                "data": event.object["data"],
                "state": query::state::<Value>("key")?,
                "errorKind": denied.map(|error| format!("{:?}", error.kind())),
            });
            Ok(SetState::new("report", report).into())
        }
    }
}

export!(filter, trigger);

/// Fails unless every call on an object named `steady` has as many blocks allocated as the first.
/// Counting blocks shows a leak on the second call, long before the memory would grow.
fn check_for_leaks(event: &Event) -> Result<()> {
    static FIRST: OnceLock<usize> = OnceLock::new();
    if event.name() == "steady" {
        let now = BLOCKS.load(Relaxed);
        let first = *FIRST.get_or_init(|| now);
        ensure!(now == first, "holding {now} blocks, up from {first}");
    }
    Ok(())
}

static BLOCKS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BLOCKS.fetch_add(1, Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        BLOCKS.fetch_sub(1, Relaxed);
        unsafe { System.dealloc(block, layout) }
    }
}
