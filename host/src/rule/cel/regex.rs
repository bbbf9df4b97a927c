//! Regular expressions whose searches can be stopped.
//!
//! A search takes time in proportion to the text times the pattern, which can be minutes. So the automaton is driven
//! here, a few bytes at a time, and not through the `regex` crate's own search.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::{Anchored, Input, MatchKind};

use super::error::{Error, Result};
use super::meter::Meter;
use super::re2;
use super::value::Value;
use crate::util::bounded;

const MAX_PATTERN_BYTES: usize = 16 << 10;
const MAX_AUTOMATON_BYTES: usize = 2 << 20;
/// A pattern past either of these takes too long to compile inline.
const MAX_INLINE_PATTERN_BYTES: usize = 256;
const MAX_INLINE_AUTOMATON_BYTES: usize = 64 << 10;
const CACHE_BYTES: usize = 256 << 10;
const MAX_REMEMBERED: usize = 32;
const BYTES_PER_CHARGE: usize = 16;

const INVALID: Error = Error::Invalid("the regular expression is not valid in RE2's syntax");
const TOO_LARGE: Error = Error::Invalid("the regular expression is too large");
const GAVE_UP: Error = Error::Invalid("the regular expression is too complex");

/// The patterns that were compiled lately, for those that are not literals.
static REMEMBERED: LazyLock<Mutex<HashMap<String, Arc<Regex>>>> = LazyLock::new(Mutex::default);

#[derive(Debug)]
pub struct Regex {
    forward: Automaton,
    /// Finds where a match starts.
    reverse: Automaton,
}

#[derive(Debug)]
struct Automaton {
    dfa: DFA,
    /// One for each thread that has searched at the same time.
    caches: Mutex<Vec<Cache>>,
}

impl Regex {
    pub fn of(argument: &Value, meter: &mut Meter) -> Result<Arc<Self>> {
        match argument {
            Value::Regex(regex) => Ok(regex.clone()),
            Value::String(pattern) => Self::compile(pattern, meter),
            _ => Err(INVALID),
        }
    }

    pub fn compile(pattern: &str, meter: &mut Meter) -> Result<Arc<Self>> {
        if let Some(regex) = REMEMBERED.lock().get(pattern) {
            return Ok(regex.clone());
        }
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(TOO_LARGE);
        }
        if meter.is_inline() && pattern.len() > MAX_INLINE_PATTERN_BYTES {
            return Err(meter.too_slow_for_inline());
        }
        meter.step(usize::MAX)?;
        let translated = re2::translate(pattern).ok_or(INVALID)?;
        let regex = Arc::new(Self {
            forward: Automaton::new(&translated, false, meter)?,
            reverse: Automaton::new(&translated, true, meter)?,
        });
        let mut remembered = REMEMBERED.lock();
        bounded::clear_if_full(&mut remembered, MAX_REMEMBERED);
        remembered.insert(pattern.to_owned(), regex.clone());
        Ok(regex)
    }

    pub fn is_match(&self, text: &str, meter: &mut Meter) -> Result<bool> {
        Ok(self.forward.search(&Input::new(text).earliest(true), meter)?.is_some())
    }

    /// Returns up to `limit` matches that do not overlap. As in Go, an empty match right after another is left out.
    pub fn find_all(&self, text: &str, limit: usize, meter: &mut Meter) -> Result<Vec<Range<usize>>> {
        let mut found: Vec<Range<usize>> = Vec::new();
        let mut from = 0;
        while found.len() < limit
            && from <= text.len()
            && let Some(end) = self.forward.search(&Input::new(text).range(from..), meter)?
        {
            let before_end = Input::new(text).range(from..end).anchored(Anchored::Yes);
            let start = self.reverse.search(&before_end, meter)?.unwrap_or(end);
            let follows_match = found.last().is_some_and(|last| last.end == end);
            if text.get(start..end).is_some() && !follows_match {
                meter.allocate(size_of::<Value>() * 2)?;
                found.push(start..end);
            }
            from = if start == end { end + 1 } else { end };
        }
        Ok(found)
    }
}

impl Automaton {
    fn new(pattern: &str, is_reverse: bool, meter: &mut Meter) -> Result<Self> {
        let limit = if meter.is_inline() { MAX_INLINE_AUTOMATON_BYTES } else { MAX_AUTOMATON_BYTES };
        let config =
            thompson::Config::new().reverse(is_reverse).which_captures(WhichCaptures::None).nfa_size_limit(Some(limit));
        let nfa = match thompson::Compiler::new().configure(config).build(pattern) {
            Ok(nfa) => nfa,
            Err(error) if error.size_limit().is_none() => return Err(INVALID),
            Err(_) if meter.is_inline() => return Err(meter.too_slow_for_inline()),
            Err(_) => return Err(TOO_LARGE),
        };
        meter.allocate(nfa.memory_usage())?;
        let kind = if is_reverse { MatchKind::All } else { MatchKind::LeftmostFirst };
        let config = DFA::config().match_kind(kind).cache_capacity(CACHE_BYTES).skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa).map_err(|_| TOO_LARGE)?;
        Ok(Self { dfa, caches: Mutex::default() })
    }

    /// Returns the offset at which the match ends, in the automaton's direction.
    fn search(&self, input: &Input, meter: &mut Meter) -> Result<Option<usize>> {
        let mut cache = self.caches.lock().pop().unwrap_or_else(|| self.dfa.create_cache());
        let found = self.search_with(&mut cache, input, meter);
        self.caches.lock().push(cache);
        found
    }

    fn search_with(&self, cache: &mut Cache, input: &Input, meter: &mut Meter) -> Result<Option<usize>> {
        let Self { dfa, .. } = self;
        let is_reverse = dfa.get_nfa().is_reverse();
        // A byte may cost a pass over all the states.
        let steps = 1 + dfa.get_nfa().states().len() / 16;
        let start =
            if is_reverse { dfa.start_state_reverse(cache, input) } else { dfa.start_state_forward(cache, input) };
        let mut state: LazyStateID = start.map_err(|_| GAVE_UP)?;
        let mut found = None;
        // A match shows one byte late, so the last round takes the byte after the range, or the end of the text.
        for passed in 0..=input.get_span().len() {
            if passed.is_multiple_of(BYTES_PER_CHARGE) {
                meter.step(steps)?;
            }
            let offset = if is_reverse { input.end() - passed } else { input.start() + passed };
            let index = if is_reverse { offset.checked_sub(1) } else { Some(offset) };
            let next = match index.and_then(|index| input.haystack().get(index)) {
                Some(&byte) => dfa.next_state(cache, state, byte),
                None => dfa.next_eoi_state(cache, state),
            };
            state = next.map_err(|_| GAVE_UP)?;
            if state.is_match() {
                found = Some(offset);
            }
            if state.is_dead() || (found.is_some() && input.get_earliest()) {
                break;
            }
        }
        Ok(found)
    }
}
