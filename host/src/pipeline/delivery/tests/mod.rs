//! Tests of the delivery state machine, on a paused clock.

mod crashes;
mod debounce;
mod finalizers;
mod requeues;
mod retries;
mod simulation;
