//! A sliding-window rate limiter, for `delivery.rateLimit` and for webhooks.

use std::collections::VecDeque;

use crate::util::clock::{self, Millis};
use crate::util::units::Rate;

/// The times of the latest admissions, oldest first. The rate is an argument, since a reload can change it.
#[derive(Default)]
pub struct RateLimiter(VecDeque<Millis>);

impl RateLimiter {
    /// Returns the time of the next admission, if that is later than `now`.
    pub fn full_until(&mut self, rate: Option<Rate>, now: Millis) -> Option<Millis> {
        let rate = rate?;
        let excess = self.0.len().checked_sub(rate.count)?;
        self.0.drain(..excess);
        let window_end = clock::add(*self.0.front()?, rate.period);
        (window_end > now).then_some(window_end)
    }

    /// Returns whether there is capacity now, and if so uses it.
    pub fn try_acquire(&mut self, rate: Option<Rate>, now: Millis) -> bool {
        if self.full_until(rate, now).is_some() {
            return false;
        }
        if rate.is_some() {
            self.0.push_back(now);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_window_holds_more_than_the_count() {
        let (mut limiter, rate) = (RateLimiter::default(), "2/s".parse().ok());
        let admitted: Vec<_> = (900..3000).step_by(100).filter(|now| limiter.try_acquire(rate, *now)).collect();
        assert_eq!(admitted, [900, 1000, 1900, 2000, 2900]);
    }
}
