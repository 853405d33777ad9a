//! Parallel work whose results arrive in a fixed order, so that threads never change what is written.

use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::sync_channel;
use std::thread;

use parking_lot::Mutex;

/// The size that an item passed between threads should keep to.
pub const ITEM_BYTES: usize = 2 << 20;

#[derive(Debug, thiserror::Error)]
pub enum PipelineError {
    /// An earlier item has failed, and that error is the one that is reported.
    #[error("the work was called off")]
    CalledOff,
    #[error("a thread failed while compiling; see the log")]
    Panicked,
    #[error("cannot start a thread to compile with: {0}")]
    NoThread(io::Error),
}

#[derive(Clone, Copy, Debug)]
pub struct Pipeline {
    pub threads: usize,
    /// How many items a task may make before the tasks ahead of it are consumed.
    pub queue_len: usize,
}

/// Passes an item on. It fails once the consumer has.
pub type Emit<'a, T> = &'a mut dyn FnMut(T) -> Result<(), PipelineError>;

impl Pipeline {
    /// Runs `produce` for each task on worker threads, and `consume` for their items on this one, in task order.
    /// The error, if any, is the first in that order.
    pub fn in_order<T: Send, E: From<PipelineError> + Send>(
        self,
        task_count: usize,
        produce: impl Fn(usize, Emit<T>) -> Result<(), E> + Sync,
        consume: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        self.for_tasks(0..task_count, produce, consume)
    }

    /// [`Self::in_order`] for tasks that are made as the work goes on, one at a time. Making one must not panic.
    pub fn for_tasks<Task, T: Send, E: From<PipelineError> + Send>(
        self,
        tasks: impl Iterator<Item = Task> + Send,
        produce: impl Fn(Task, Emit<T>) -> Result<(), E> + Sync,
        mut consume: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        let thread_count = self.threads.min(tasks.size_hint().1.unwrap_or(usize::MAX)).max(1);
        let (queue_sender, queues) = sync_channel(self.threads);
        let claims = Mutex::new((tasks.fuse(), Some(queue_sender)));
        // A task's queue is lined up under the lock that hands it out, which keeps the order.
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
                let mut emit = |item| items.send(Ok(Some(item))).map_err(|_| PipelineError::CalledOff);
                let outcome = catch_unwind(AssertUnwindSafe(|| produce(task, &mut emit)))
                    .unwrap_or_else(|_| Err(PipelineError::Panicked.into()));
                let _ = items.send(outcome.map(|()| None));
            }
        };
        thread::scope(|scope| {
            for _ in 0..thread_count {
                let spawned = thread::Builder::new().name("compile".to_owned()).spawn_scoped(scope, work);
                if let Err(error) = spawned {
                    drop(queues);
                    return Err(PipelineError::NoThread(error).into());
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
    pub fn stretches<T: Send, E: From<PipelineError> + Send>(
        self,
        len: usize,
        stretch_len: usize,
        produce: impl Fn(Range<usize>) -> Result<T, E> + Sync,
        consume: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        let stretch_len = stretch_len.max(1);
        let stretch = |task: usize| task * stretch_len..len.min((task + 1) * stretch_len);
        self.in_order(len.div_ceil(stretch_len), |task, emit| Ok(emit(produce(stretch(task))?)?), consume)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type AnyError = Box<dyn std::error::Error + Send + Sync>;

    const PIPELINE: Pipeline = Pipeline { threads: 4, queue_len: 1 };

    #[test]
    fn items_arrive_in_task_order() {
        let mut items = Vec::new();
        let produce = |task, emit: Emit<_>| (0..task % 5).try_for_each(|item| emit((task, item)));
        let keep = |item| {
            items.push(item);
            Ok(())
        };
        PIPELINE.in_order(100, produce, keep).unwrap();
        let expected: Vec<_> = (0..100).flat_map(|task| (0..task % 5).map(move |item| (task, item))).collect();
        assert_eq!(items, expected);
    }

    #[test]
    fn the_first_error_in_order_stops_tasks_that_would_never_end() {
        let produce = |task, emit: Emit<()>| match task {
            0..3 => Ok(emit(())?),
            3 | 5 => Err(AnyError::from(format!("task {task}"))),
            _ => Ok(std::iter::repeat(()).try_for_each(emit)?),
        };
        assert_eq!(PIPELINE.in_order(1000, produce, Ok).unwrap_err().to_string(), "task 3");
    }
}
