//! An NFA simulation (a Pike VM) that finds successive leftmost-first matches in linear total time.
//!
//! A search reads past the end of its match while threads of higher priority are alive. When the match
//! stands, all of those threads have failed. The next search advances them again as *failing threads*,
//! which start no match and suppress every other thread that reaches the same state. So each rereading
//! of a byte adds a failing state at that byte, and the NFA's size bounds the number of rereadings.

use std::ops::Range;

use regex_automata::nfa::thompson::{NFA, State};
use regex_automata::util::prefilter::Prefilter;
use regex_automata::util::primitives::StateID;

use crate::query_pool::{QueryBudget, QueryError};

const WORK_UNITS_PER_STATE: usize = 8;

#[derive(Clone, Copy)]
struct Thread {
    /// A state that consumes a byte, or the match state.
    state: StateID,
    /// Where this thread's match would start. `None` for a failing thread.
    match_start: Option<usize>,
}

pub(super) struct NfaSearch {
    nfa: NFA,
    prefilter: Option<Prefilter>,
    /// The threads at the current position, highest priority first.
    threads: Vec<Thread>,
    previous_threads: Vec<Thread>,
    /// The states that are known to reach no match from `failing_position`, the previous match's end.
    failing_states: Vec<StateID>,
    failing_position: usize,
    /// For each state, the last `generation` that visited it. A generation is one position of one search.
    visit_generations: Vec<u64>,
    generation: u64,
    /// The states visited since the budget was last charged.
    visit_count: usize,
    closure_stack: Vec<StateID>,
}

impl NfaSearch {
    pub fn new(nfa: NFA, prefilter: Option<Prefilter>) -> Self {
        Self {
            visit_generations: vec![0; nfa.states().len()],
            nfa,
            prefilter,
            threads: Vec::new(),
            previous_threads: Vec::new(),
            failing_states: Vec::new(),
            failing_position: 0,
            generation: 0,
            visit_count: 0,
            closure_stack: Vec::new(),
        }
    }

    /// Must precede the first search in each text.
    pub fn reset_state(&mut self) {
        self.failing_states.clear();
    }

    /// The first match at or after `start`, which must not precede the end of the previous match.
    pub fn find_next(
        &mut self,
        text: &str,
        start: usize,
        budget: &QueryBudget,
    ) -> Result<Option<Range<usize>>, QueryError> {
        let bytes = text.as_bytes();
        let mut position = if self.failing_states.is_empty() { start } else { self.failing_position };
        self.generation += 1;
        self.threads.clear();
        for state in self.failing_states.drain(..) {
            self.visit_generations[state] = self.generation;
            self.threads.push(Thread { state, match_start: None });
        }
        let mut best_match = None;
        loop {
            if best_match.is_none() && position >= start {
                if self.threads.is_empty()
                    && let Some(prefilter) = &self.prefilter
                {
                    let Some(candidate) = prefilter.find(bytes, (position..bytes.len()).into()) else {
                        return Ok(None);
                    };
                    position = candidate.start;
                    self.generation += 1;
                }
                if text.is_char_boundary(position) {
                    let thread = Thread { state: self.nfa.start_anchored(), match_start: Some(position) };
                    self.add_closure(thread, bytes, position);
                }
            }
            best_match = self.take_match(position).or(best_match);
            budget.charge_work(WORK_UNITS_PER_STATE * std::mem::take(&mut self.visit_count))?;
            // Failing threads have the highest priority, so any other thread is last.
            let can_extend = self.threads.last().is_some_and(|thread| thread.match_start.is_some());
            if position == bytes.len() || (best_match.is_some() && !can_extend) {
                return Ok(best_match);
            }
            self.consume_byte(bytes, position);
            position += 1;
        }
    }

    /// If a thread has matched, removes it and the threads of lower priority. The remaining threads
    /// are recorded as failing, which holds unless one of them matches later and replaces the record.
    fn take_match(&mut self, position: usize) -> Option<Range<usize>> {
        let is_match = |thread: &Thread| matches!(self.nfa.state(thread.state), State::Match { .. });
        let index = self.threads.iter().position(is_match)?;
        let match_start = self.threads[index].match_start.expect("a failing thread never matches");
        self.threads.truncate(index);
        self.failing_states.clear();
        self.failing_states.extend(self.threads.iter().map(|thread| thread.state));
        self.failing_position = position;
        Some(match_start..position)
    }

    fn consume_byte(&mut self, bytes: &[u8], position: usize) {
        let byte = bytes[position];
        std::mem::swap(&mut self.threads, &mut self.previous_threads);
        self.threads.clear();
        self.generation += 1;
        for index in 0..self.previous_threads.len() {
            let thread = self.previous_threads[index];
            let next_state = match self.nfa.state(thread.state) {
                State::ByteRange { trans } => trans.matches_byte(byte).then_some(trans.next),
                State::Sparse(transitions) => transitions.matches_byte(byte),
                State::Dense(transitions) => transitions.matches_byte(byte),
                _ => None,
            };
            if let Some(state) = next_state {
                self.add_closure(Thread { state, ..thread }, bytes, position + 1);
            }
        }
    }

    /// Appends the unvisited states of `thread`'s epsilon closure to `threads`, in priority order.
    fn add_closure(&mut self, thread: Thread, bytes: &[u8], position: usize) {
        self.closure_stack.push(thread.state);
        while let Some(state) = self.closure_stack.pop() {
            self.visit_count += 1;
            if std::mem::replace(&mut self.visit_generations[state], self.generation) == self.generation {
                continue;
            }
            match self.nfa.state(state) {
                State::ByteRange { .. } | State::Sparse(_) | State::Dense(_) | State::Match { .. } => {
                    self.threads.push(Thread { state, ..thread });
                }
                State::Look { look, next } if self.nfa.look_matcher().matches(*look, bytes, position) => {
                    self.closure_stack.push(*next);
                }
                State::Union { alternates } => self.closure_stack.extend(alternates.iter().rev()),
                State::BinaryUnion { alt1, alt2 } => self.closure_stack.extend([alt2, alt1]),
                State::Capture { next, .. } => self.closure_stack.push(*next),
                State::Look { .. } | State::Fail => {}
            }
        }
    }
}
