//! The limit on clones in flight to one Proxmox. It halves when Proxmox reports lock timeouts, and then creeps back.

use std::collections::{BTreeMap, VecDeque};

use crate::api::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Cloned,
    LockTimeout,
    Other,
}

pub struct Slots {
    most: usize,
    limit: usize,
    /// Each with the number of halvings before it got its slot.
    holders: BTreeMap<Key, u64>,
    waiting: VecDeque<Key>,
    halvings: u64,
    successes: usize,
}

impl Slots {
    pub fn new(most: usize) -> Slots {
        Slots { most, limit: most, holders: BTreeMap::new(), waiting: VecDeque::new(), halvings: 0, successes: 0 }
    }

    /// Whether the machine has a slot. If not it is in the queue, and [`Self::leave`] will name it in its turn.
    pub fn take(&mut self, machine: &Key) -> bool {
        if !self.holders.contains_key(machine) && !self.waiting.contains(machine) {
            if self.holders.len() < self.limit {
                self.holders.insert(machine.clone(), self.halvings);
            } else {
                self.waiting.push_back(machine.clone());
            }
        }
        self.holders.contains_key(machine)
    }

    /// Gives up a slot or a place in the queue. Returns the machines that have been given a slot.
    pub fn leave(&mut self, machine: &Key, outcome: Outcome) -> Vec<Key> {
        let in_flight = self.holders.len();
        match (self.holders.remove(machine), outcome) {
            // Clones that began together fail together, which is one piece of news.
            (Some(since), Outcome::LockTimeout) if since == self.halvings => {
                self.limit = (self.limit.min(in_flight) / 2).max(1);
                (self.halvings, self.successes) = (self.halvings + 1, 0);
            }
            (Some(_), Outcome::Cloned) => {
                self.successes += 1;
                if self.successes >= self.limit {
                    (self.limit, self.successes) = (self.most.min(self.limit + 1), 0);
                }
            }
            (Some(_), _) => {}
            (None, _) => self.waiting.retain(|other| other != machine),
        }
        let free = self.limit.saturating_sub(self.holders.len()).min(self.waiting.len());
        let admitted: Vec<_> = self.waiting.drain(..free).collect();
        self.holders.extend(admitted.iter().map(|machine| (machine.clone(), self.halvings)));
        admitted
    }

    /// Whether there is nothing to remember.
    pub fn is_idle(&self) -> bool {
        self.holders.is_empty() && self.waiting.is_empty() && self.limit == self.most
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: usize) -> Key {
        Key::global(&number.to_string())
    }

    #[test]
    fn slots_go_to_those_who_have_waited_longest() {
        let mut slots = Slots::new(1);
        assert_eq!([0, 1, 2, 3, 0].map(|number| slots.take(&key(number))), [true, false, false, false, true]);
        assert_eq!(slots.leave(&key(1), Outcome::Other), []);
        assert_eq!(slots.leave(&key(0), Outcome::Cloned), [key(2)]);
        assert!(slots.take(&key(2)) && !slots.take(&key(3)));
    }

    #[test]
    fn one_burst_of_lock_timeouts_halves_the_limit_once_and_successes_restore_it() {
        let mut slots = Slots::new(8);
        (0..8).for_each(|number| assert!(slots.take(&key(number))));
        (0..8).for_each(|number| _ = slots.leave(&key(number), Outcome::LockTimeout));
        assert_eq!(slots.limit, 4);
        for _ in 0..100 {
            slots.take(&key(0));
            slots.leave(&key(0), Outcome::Cloned);
        }
        assert_eq!(slots.limit, 8);
    }
}
