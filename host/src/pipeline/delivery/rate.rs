//! `delivery.rateLimit`: at most so many tries in any period.

use std::collections::VecDeque;

use crate::util::clock;
use crate::util::clock::Millis;
use crate::util::units::Rate;

/// The times of the latest tries.
#[derive(Default)]
pub struct RateLimiter(VecDeque<Millis>);

impl RateLimiter {
    /// When the next try may begin, if not now.
    pub fn full_until(&mut self, rate: Option<Rate>, now: Millis) -> Option<Millis> {
        let rate = rate?;
        self.0.drain(..self.0.len().saturating_sub(rate.count));
        let oldest = self.0.front().filter(|_| self.0.len() == rate.count)?;
        Some(oldest + clock::millis(rate.period)).filter(|free| *free > now)
    }

    pub fn admit(&mut self, rate: Option<Rate>, now: Millis) -> bool {
        let admitted = self.full_until(rate, now).is_none();
        self.0.extend(rate.filter(|_| admitted).map(|_| now));
        admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_window_holds_more_than_the_count() {
        let (mut limiter, rate) = (RateLimiter::default(), "2/s".parse().ok());
        let admitted: Vec<_> = (900..3000).step_by(100).filter(|now| limiter.admit(rate, *now)).collect();
        assert_eq!(admitted, [900, 1000, 1900, 2000, 2900]);
    }
}
