//! Counts the probes that are running on one machine, against its limits.

use std::sync::{Condvar, Mutex, PoisonError};

use crate::util::memo::locked;

pub struct ProbeSlots {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    free: usize,
    free_on_cpu: usize,
    /// Each waiter's ticket and whether it is for the CPU, oldest first.
    queue: Vec<(u64, bool)>,
    last_ticket: u64,
}

impl State {
    /// In order, or a thread that runs cell after cell would keep one that holds a GPU waiting.
    fn next(&self) -> Option<u64> {
        let may_start = |on_cpu: bool| self.free > 0 && (!on_cpu || self.free_on_cpu > 0);
        self.queue.iter().find(|(_, on_cpu)| may_start(*on_cpu)).map(|(ticket, _)| *ticket)
    }
}

impl ProbeSlots {
    pub fn new(all_cells: usize, cpu_cells: usize) -> ProbeSlots {
        let state = State { free: all_cells, free_on_cpu: cpu_cells, queue: Vec::new(), last_ticket: 0 };
        ProbeSlots { state: Mutex::new(state), changed: Condvar::new() }
    }

    pub fn during<T>(&self, on_cpu: bool, work: impl FnOnce() -> T) -> T {
        let mut state = locked(&self.state);
        state.last_ticket += 1;
        let ticket = state.last_ticket;
        state.queue.push((ticket, on_cpu));
        let waited = self.changed.wait_while(state, |state| state.next() != Some(ticket));
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        state.queue.retain(|(waiter, _)| *waiter != ticket);
        state.free -= 1;
        state.free_on_cpu -= usize::from(on_cpu);
        drop(state);
        self.changed.notify_all();
        let _taken = TakenSlot { slots: self, on_cpu };
        work()
    }
}

/// Gives the slot back when it is dropped, so after a panic too.
struct TakenSlot<'a> {
    slots: &'a ProbeSlots,
    on_cpu: bool,
}

impl Drop for TakenSlot<'_> {
    fn drop(&mut self) {
        let mut state = locked(&self.slots.state);
        state.free += 1;
        state.free_on_cpu += usize::from(self.on_cpu);
        self.slots.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiting_cell_goes_before_the_next_one_of_the_thread_that_had_the_turn() {
        let (slots, order) = (ProbeSlots::new(1, 1), Mutex::new(Vec::new()));
        std::thread::scope(|scope| {
            slots.during(true, || {
                scope.spawn(|| slots.during(false, || locked(&order).push("waiting")));
                while locked(&slots.state).queue.is_empty() {
                    std::thread::yield_now();
                }
            });
            slots.during(true, || locked(&order).push("next"));
        });
        assert_eq!(*locked(&order), ["waiting", "next"]);
    }

    #[test]
    fn a_gpu_cell_passes_one_that_waits_for_a_core() {
        let state = State { free: 1, free_on_cpu: 0, queue: vec![(1, true), (2, false)], last_ticket: 2 };
        assert_eq!(state.next(), Some(2));
    }
}
