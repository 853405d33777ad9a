//! Asks the daemon for batches of the trainer's own seeds, several at a time.

use std::borrow::Borrow;
use std::collections::VecDeque;
use std::iter::Fuse;

use super::connection::Connection;
use super::error::Error;
use super::loader::Loader;
use super::seeds::{RequestPlace, Seeds};
use crate::channel::SeedRequest;
use crate::frame::Batch;

impl Loader {
    /// The batch of these seeds, made as the stream makes its own. The stream's place does not move.
    ///
    /// ```no_run
    /// # let mut loader = graphfeed::Loader::options("cora").connect()?;
    /// let batch = loader.sample(&graphfeed::Seeds::nodes([3, 17, 3]))?;
    /// assert_eq!(batch.node_ids()[..3], [3, 17, 3]);
    /// # Ok::<(), graphfeed::Error>(())
    /// ```
    pub fn sample(&mut self, seeds: &Seeds) -> Result<Batch, Error> {
        self.sample_each([seeds]).next().unwrap_or_else(|| unreachable!("each request has an outcome"))
    }

    /// What [`Self::sample`] would give for each in turn, but made ahead on all workers. So it reads a few of them early.
    pub fn sample_each<I>(&mut self, all_seeds: I) -> impl Iterator<Item = Result<Batch, Error>>
    where
        I: IntoIterator<Item: Borrow<Seeds>>,
    {
        RequestedBatches { loader: self, all_seeds: all_seeds.into_iter().fuse(), coming: VecDeque::new() }
    }
}

struct RequestedBatches<'a, I> {
    loader: &'a mut Loader,
    all_seeds: Fuse<I>,
    /// An error is given in its turn.
    coming: VecDeque<Result<SeedRequest, Error>>,
}

impl<I: Iterator<Item: Borrow<Seeds>>> Iterator for RequestedBatches<'_, I> {
    type Item = Result<Batch, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let window = self.loader.connection.as_ref().map_or(1, |connection| connection.request_window);
        let room = window.saturating_sub(self.coming.len());
        self.coming.extend(self.all_seeds.by_ref().take(room).map(|seeds| seeds.borrow().to_request()));
        let outcome = self.coming.pop_front()?.and_then(|first| self.fetch(first));
        if outcome.is_err() {
            // The later ones were made as if this one counted.
            self.abandon();
        }
        Some(outcome)
    }
}

impl<I> RequestedBatches<'_, I> {
    fn fetch(&mut self, mut first: SeedRequest) -> Result<Batch, Error> {
        let loader = &mut *self.loader;
        loader.follow_parent()?;
        let place = match loader.request_place {
            Some(place) => place,
            None => RequestPlace { step: loader.step, seed: loader.random_seed()?.unwrap_or(0), ordinal: 0 },
        };
        loader.request_place = Some(place);
        let known_codes = loader.standing.lock().categories.clone();
        let (batch, facts) = loader.persevering(|_, connection: &mut Connection| {
            let requests = std::iter::once(&mut first).chain(self.coming.iter_mut().flatten());
            for (request, ordinal) in requests.zip(place.ordinal..) {
                if !connection.has_request(request.id) {
                    (request.step, request.seed, request.ordinal) = (place.step, place.seed, ordinal);
                    connection.send_request(request, known_codes.as_deref().unwrap_or("{}"))?;
                }
            }
            connection.take(first.id)
        })?;
        let (info, codes) = &*facts;
        if *info != loader.info {
            loader.move_on(place.step, Some(info.clone()), None);
        }
        // Codes that the trainer has seen must hold from here on, though no step may follow.
        if codes.is_some() && *codes != known_codes {
            loader.set_codes(codes.clone())?;
        }
        loader.request_place = Some(RequestPlace { ordinal: place.ordinal + 1, ..place });
        Ok(batch)
    }

    fn abandon(&mut self) {
        self.loader.connection.iter_mut().for_each(Connection::abandon_requests);
    }
}

impl<I> Drop for RequestedBatches<'_, I> {
    fn drop(&mut self) {
        self.abandon();
    }
}
