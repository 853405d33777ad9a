//! Parallel work whose results arrive in a fixed order, so that threads never change what is written.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::sync_channel;
use std::thread;

use parking_lot::Mutex;

use super::GraphError;

/// The size that an item passed between threads should keep to.
pub const ITEM_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Workers {
    pub threads: usize,
    /// How many items a task may make before the tasks ahead of it are consumed.
    pub queue_len: usize,
}

/// Passes an item on. An error means that no more are wanted, and is to be returned.
pub type Emit<'a, T> = &'a mut dyn FnMut(T) -> Result<(), GraphError>;

impl Workers {
    /// Runs `produce` for each task on worker threads, and `consume` for their items on this one, in task order.
    /// The error, if any, is the first in that order.
    pub fn in_order<T: Send>(
        self,
        task_count: usize,
        produce: impl Fn(usize, Emit<T>) -> Result<(), GraphError> + Sync,
        mut consume: impl FnMut(T) -> Result<(), GraphError>,
    ) -> Result<(), GraphError> {
        let (queue_sender, queues) = sync_channel(self.threads);
        let claims = Mutex::new((0..task_count, Some(queue_sender)));
        // A task's queue is lined up under the lock that hands out its number, which keeps the order.
        let claim = || {
            let (tasks, queue_sender) = &mut *claims.lock();
            let Some(task) = tasks.next() else {
                *queue_sender = None;
                return None;
            };
            let (items, queue) = sync_channel(self.queue_len);
            queue_sender.as_ref()?.send(queue).ok().map(|()| (task, items))
        };
        let work = || {
            while let Some((task, items)) = claim() {
                let mut emit = |item| items.send(Ok(Some(item))).map_err(|_| GraphError::Data("stopped".to_owned()));
                let outcome = catch_unwind(AssertUnwindSafe(|| produce(task, &mut emit))).unwrap_or_else(|_| {
                    Err(GraphError::Data("a thread failed while compiling; see the log".to_owned()))
                });
                let _ = items.send(outcome.map(|()| None));
            }
        };
        thread::scope(|scope| {
            for _ in 0..self.threads.min(task_count).max(1) {
                let spawned = thread::Builder::new().name("compile".to_owned()).spawn_scoped(scope, work);
                if let Err(error) = spawned {
                    drop(queues);
                    return Err(GraphError::Data(format!("cannot start a thread to compile with: {error}")));
                }
            }
            let outcome = queues.iter().try_for_each(|queue| {
                queue.iter().map_while(Result::transpose).try_for_each(|item| item.and_then(&mut consume))
            });
            // This stops the workers after an error: unlike crossbeam's, std's receiver drops the queues in it too.
            drop(queues);
            outcome
        })
    }

    /// [`Self::in_order`] with one task, and one item, for each stretch of `0..len`.
    pub fn stretches<T: Send>(
        self,
        len: usize,
        stretch_len: usize,
        produce: impl Fn(Range<usize>) -> Result<T, GraphError> + Sync,
        consume: impl FnMut(T) -> Result<(), GraphError>,
    ) -> Result<(), GraphError> {
        let stretch_len = stretch_len.max(1);
        let stretch = |task: usize| task * stretch_len..len.min((task + 1) * stretch_len);
        self.in_order(len.div_ceil(stretch_len), |task, emit| emit(produce(stretch(task))?), consume)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORKERS: Workers = Workers { threads: 4, queue_len: 1 };

    #[test]
    fn items_arrive_in_task_order() {
        let mut items = Vec::new();
        let produce = |task, emit: Emit<_>| (0..task % 5).try_for_each(|item| emit((task, item)));
        let keep = |item| {
            items.push(item);
            Ok(())
        };
        WORKERS.in_order(100, produce, keep).unwrap();
        let expected: Vec<_> = (0..100).flat_map(|task| (0..task % 5).map(move |item| (task, item))).collect();
        assert_eq!(items, expected);
    }

    #[test]
    fn the_first_error_in_order_stops_tasks_that_would_never_end() {
        let produce = |task, emit: Emit<()>| match task {
            0..3 => emit(()),
            3 | 5 => Err(GraphError::Data(format!("task {task}"))),
            _ => std::iter::repeat(()).try_for_each(emit),
        };
        assert_eq!(WORKERS.in_order(1000, produce, Ok).unwrap_err().to_string(), "task 3");
    }
}
