//! Tests of the delivery state machine, on a paused clock.

mod crashes;
mod debounce;
mod edits;
mod finalizers;
mod newer;
mod requeues;
mod retries;
mod simulation;
