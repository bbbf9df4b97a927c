//! Tests of the delivery state machine, on a paused clock.

mod crashes;
mod debounce;
mod edits;
mod evictions;
mod finalizers;
mod lanes;
mod newer;
mod requeues;
mod retries;
mod simulation;
mod waits;
