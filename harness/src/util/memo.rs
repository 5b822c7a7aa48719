//! Work that several threads may ask for, and that only the first one does.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::error::Hinted;

/// A failure is shared with the cells that wait for the same thing, and then tried afresh.
const FAILURE_LIFETIME: Duration = Duration::from_secs(30);

/// A panic ends only the work that met it, so the rest must be able to go on.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

type Slot<T> = Arc<Mutex<Option<Result<T, (Instant, Hinted)>>>>;

pub struct Memo<T>(Mutex<HashMap<String, Slot<T>>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Memo(Mutex::default())
    }
}

impl<T: Clone> Memo<T> {
    pub fn get(&self, key: &impl serde::Serialize, make: impl FnOnce() -> Result<T>) -> Result<T> {
        let slot = Arc::clone(locked(&self.0).entry(crate::util::digest::digest(key, 32)).or_default());
        let mut slot = locked(&slot);
        match &*slot {
            Some(Ok(value)) => return Ok(value.clone()),
            Some(Err((when, error))) if when.elapsed() < FAILURE_LIFETIME => {
                return Err(error.clone().into());
            }
            _ => {}
        }
        let made = make();
        *slot = Some(made.as_ref().map(T::clone).map_err(|error| (Instant::now(), Hinted::of(error))));
        made
    }

    /// Forgets a value that has gone bad, unless another thread has already replaced it.
    pub fn forget(&self, key: &impl serde::Serialize, is_stale: impl FnOnce(&T) -> bool) {
        let Some(slot) = locked(&self.0).get(&crate::util::digest::digest(key, 32)).cloned() else { return };
        locked(&slot).take_if(|made| made.as_ref().is_ok_and(is_stale));
    }

    pub fn forget_failures(&self) {
        locked(&self.0).retain(|_, slot| !slot.try_lock().is_ok_and(|made| matches!(*made, Some(Err(_)))));
    }

    pub fn clear(&self) {
        locked(&self.0).clear();
    }
}
