//! A plain sampler to compare with. Where a choice is random it takes the frame's, once it has checked that the
//! choice was a legal one; everything else it works out for itself, from lists.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;

use super::model::Model;
use super::*;
use crate::config::{BatchConfig, Exclude, Layout, SamplerKind, Side, Task};
use crate::graph::Graph;
use crate::mix::DrawnSeed;
use crate::sample::cpu::Cpu;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Node {
    part: usize,
    node_type: usize,
    id: i64,
}

struct Part {
    source: usize,
    seed: i64,
    time: Option<i64>,
    /// The ends of the seed edge that it must not see.
    own_link: Option<[TypeAndId; 2]>,
}

#[derive(Clone, Copy)]
struct Edge {
    hop: usize,
    sender: Node,
    receiver: usize,
    edge_type: usize,
    id: i64,
}

struct Reference<'a> {
    stream: &'a StreamConfig,
    config: &'a BatchConfig,
    /// For each source.
    models: &'a [&'a Model],
    batch: &'a Batch,
    /// It shows the random choices. An induced batch does not, so for one this is the same with `layout: subgraph`.
    sampled: &'a Batch,
    parts: Vec<Part>,
    nodes: Vec<Node>,
    /// For each node.
    levels: Vec<usize>,
    edges: Vec<Edge>,
    label_index: Vec<usize>,
    /// A graph's salt, and two of its nodes.
    excluded: BTreeSet<(i64, TypeAndId, TypeAndId)>,
}

type TypeAndId = (usize, i64);

/// What streams that have a `window` or a `message_time_range` give it.
const WINDOW: i64 = 4;
const MESSAGE_TIMES: Range<i64> = 2..9;

impl Reference<'_> {
    fn model(&self, node: Node) -> &Model {
        self.models[self.parts[node.part].source]
    }

    fn position(&self, node: Node) -> usize {
        self.nodes.iter().position(|other| *other == node).unwrap()
    }

    fn add_part(
        &mut self,
        source: usize,
        seed: i64,
        time: i64,
        nodes: impl IntoIterator<Item = (usize, i64)>,
    ) -> usize {
        let part = self.parts.len();
        self.parts.push(Part { source, seed, time: self.config.temporal.then_some(time), own_link: None });
        self.nodes.extend(nodes.into_iter().map(|(node_type, id)| Node { part, node_type, id }));
        part
    }

    fn place_nodes(&mut self, drawn: &[DrawnSeed]) {
        for seeds in drawn.chunk_by(|left, right| left.source == right.source) {
            let (source, ids) = (seeds[0].source as usize, seeds.iter().map(|seed| seed.index as i64));
            if self.stream.sources[source].merged {
                self.add_part(source, -1, 0, ids.map(|id| (0, id)));
            } else {
                ids.for_each(|id| _ = self.add_part(source, self.nodes.len() as i64, Model::node_time(id), [(0, id)]));
            }
        }
        if self.config.temporal {
            let times: Vec<_> = self.nodes.iter().map(|node| Model::node_time(node.id)).collect();
            assert_eq!(values::<i64>(self.batch, "seed_time"), times);
        }
    }

    fn place_links(&mut self, drawn: &[DrawnSeed]) {
        let column_count = drawn.len() * (1 + self.config.negatives as usize);
        let (mut columns, mut labels) = (Vec::new(), Vec::new());
        for (column, seed) in drawn.iter().cycle().take(column_count).enumerate() {
            let (source, is_positive) = (seed.source as usize, column < drawn.len());
            let model = self.models[source];
            let edge_type = &model.edge_types[0];
            let is_train = self.stream.sources[source].split.as_deref() != Some("test");
            let mut in_split = edge_type.edges.iter().zip(0..).filter(|(edge, _)| edge.is_train == is_train);
            let (edge, number) = in_split.nth(seed.index as usize).unwrap();
            let own = [(edge_type.from, edge.src), (edge_type.to, edge.dst)];
            let drawn_at =
                |end: usize| self.batch.node_ids()[self.batch.edge_label_index().unwrap()[end][column] as usize];
            let ends = if is_positive { own } else { [0, 1].map(|end| (own[end].0, drawn_at(end))) };
            if !is_positive {
                self.check_negative(model, edge, own, ends);
            }
            let is_hidden = match self.config.exclude {
                Exclude::Nothing => false,
                Exclude::WhereVisible => edge.is_train && !self.config.temporal && self.is_in_range(edge.time),
                Exclude::All => true,
            };
            if is_positive && is_hidden {
                self.excluded.extend([(model.salt, ends[0], ends[1]), (model.salt, ends[1], ends[0])]);
            }
            columns.push((source, ends, edge.time));
            labels.push(if is_positive { model.mark(number) } else { 0 });
        }
        self.label_index = vec![0; 2 * column_count];
        for source in 0..self.models.len() {
            let own = columns.iter().enumerate().filter(|(_, column)| column.0 == source);
            let ends = own.clone().flat_map(|(_, column)| column.1).collect::<BTreeSet<_>>();
            let merged = self.stream.sources[source].merged.then(|| self.add_part(source, -1, 0, ends));
            for end in 0..2 {
                for (column, &(_, ends, time)) in own.clone() {
                    let positive = column % drawn.len();
                    if merged.is_none() && self.config.negative_kind.is_triplet && end == 0 && column != positive {
                        self.label_index[column] = self.label_index[positive];
                        continue;
                    }
                    let part = merged.unwrap_or_else(|| self.add_part(source, column as i64, time, [ends[end]]));
                    let hides_itself = self.config.temporal_inclusive && self.config.exclude == Exclude::WhereVisible;
                    self.parts[part].own_link = hides_itself.then_some(columns[positive].1);
                    let (node_type, id) = ends[end];
                    self.label_index[end * column_count + column] = self.position(Node { part, node_type, id });
                }
            }
        }
        if self.config.label_column.is_some() {
            assert_eq!(values::<i64>(self.batch, "edge_label"), labels);
        } else {
            let ones: Vec<_> = (0..column_count).map(|column| f32::from(column < drawn.len())).collect();
            assert_eq!(values::<f32>(self.batch, "edge_label"), ones);
        }
        if self.config.temporal {
            assert_eq!(values::<i64>(self.batch, "seed_time"), Vec::from_iter(columns.iter().map(|column| column.2)));
        }
    }

    fn induces(&self, hop: usize) -> bool {
        self.config.layout == Layout::Induced && hop + 1 == self.config.hop_count()
    }

    fn check_negative(&self, model: &Model, positive: &model::Edge, own: [TypeAndId; 2], ends: [TypeAndId; 2]) {
        let (config, end) = (self.config, usize::from(ends[0] == own[0]));
        let (node_type, id) = ends[end];
        assert!(ends[end] != own[end] && ends[1 - end] == own[1 - end] && id < model.node_counts[node_type]);
        assert!(config.negative_kind.side != [Side::Dst, Side::Src][end]);
        assert!(!config.temporal_nodes || node_type != 0 || Model::node_time(id) <= positive.time);
        let is_known = |edge: &model::Edge| {
            (edge.is_train && self.is_in_range(edge.time) || edge.is_train == positive.is_train)
                && (!config.temporal || edge.time == positive.time)
        };
        let mut same_pair = model.edge_types[0].edges.iter().filter(|edge| [edge.src, edge.dst] == ends.map(|it| it.1));
        assert!(config.negative_kind.filter != Some(true) || !same_pair.any(is_known));
    }

    fn is_in_range(&self, time: i64) -> bool {
        self.config.message_time_range.is_none() || MESSAGE_TIMES.contains(&time)
    }

    fn sees(&self, part: &Part, time: i64) -> bool {
        let last = |seed_time: i64| seed_time - i64::from(!self.config.temporal_inclusive);
        let first = |seed_time: i64| self.config.temporal_window.map_or(i64::MIN, |_| seed_time - WINDOW);
        self.is_in_range(time) && part.time.is_none_or(|seed_time| (first(seed_time)..=last(seed_time)).contains(&time))
    }

    /// Checks the edges of one type that the frame has for a node.
    fn check_choice(&self, hop: usize, node: Node, edge_type: usize, chosen: &[i64]) {
        let (model, config) = (self.model(node), self.config);
        let edge_type = &model.edge_types[edge_type];
        let edges = &edge_type.edges;
        let uses_node_times = if config.temporal { config.temporal_nodes } else { config.message_time_range.is_some() };
        let takes_sender_time = uses_node_times && edge_type.from == 0;
        let time_of = |id: i64| match edges[id as usize] {
            edge if edge_type.has_columns => Some(edge.time),
            edge => takes_sender_time.then(|| Model::node_time(edge.src)),
        };
        // Only the seeds' type and its reverse have columns.
        let is_excludable = config.exclude == Exclude::All || edge_type.has_columns;
        let is_weighted = config.sampler == SamplerKind::Weighted && edge_type.has_columns && !self.induces(hop);
        let mut legal: Vec<i64> = (0..edges.len() as i64).collect();
        legal.retain(|&id| {
            let (edge, part) = (edges[id as usize], &self.parts[node.part]);
            let [src, dst] = [(edge_type.from, edge.src), (edge_type.to, edge.dst)];
            let is_own_link = part.own_link.is_some_and(|link| link == [src, dst] || link == [dst, src]);
            (edge_type.to, edge.dst) == (node.node_type, node.id)
                && edge.is_train
                && time_of(id).is_none_or(|time| self.sees(part, time))
                && !(is_excludable && is_own_link && time_of(id) == part.time)
                && (!self.induces(hop)
                    || self.nodes.contains(&Node { node_type: edge_type.from, id: edge.src, ..node }))
                && (!is_weighted || edge.weight > 0.0)
                && !(is_excludable
                    && self.excluded.contains(&(model.salt, (edge_type.from, edge.src), (edge_type.to, edge.dst))))
        });
        let fanout = config.fanouts.get(edge_type.name).unwrap().get(hop).and_then(|&it| usize::try_from(it).ok());
        let repeats = config.replace && fanout.is_some() && !legal.is_empty();
        let count = fanout.map_or(legal.len(), |fanout| if repeats { fanout } else { fanout.min(legal.len()) });
        if config.sampler == SamplerKind::Recent && (edge_type.has_columns || takes_sender_time) {
            legal.sort_by_key(|&id| (time_of(id), edges[id as usize].src, id));
            legal.drain(..legal.len().saturating_sub(count));
        }
        let context = format!("hop {hop}, {node:?}, `{}`: {chosen:?} from {legal:?}", edge_type.name);
        assert!(chosen.len() == count && chosen.iter().all(|id| legal.contains(id)), "{context}");
        assert!(repeats || BTreeSet::from_iter(chosen).len() == count, "{context}");
    }

    fn expand(&mut self, hop: usize) {
        let found = if self.induces(hop) { self.batch } else { self.sampled }.hops()[hop];
        let expands_all = self.config.layout == Layout::Blocks || self.induces(hop);
        if self.induces(hop) {
            self.edges.clear();
            let mut earlier = self.batch.hops().into_iter().take(hop);
            assert!(earlier.all(|hop| hop.indices.is_empty() && hop.indptr.iter().all(|&start| start == 0)));
        }
        let is_column = |&position: &usize| expands_all || self.levels[position] == hop;
        let columns: Vec<_> = (0..self.nodes.len()).filter(is_column).collect();
        assert_eq!(found.reverse_column_node_ids, Vec::from_iter(columns.iter().map(|&column| self.nodes[column].id)));
        let first_edge = self.edges.len();
        for (column, &receiver) in columns.iter().enumerate() {
            let node = self.nodes[receiver];
            let chosen = (found.indptr[column] as usize..found.indptr[column + 1] as usize).map(|edge| {
                (found.type_per_edge.map_or(0, |types| types[edge] as usize), found.reverse_edge_ids.unwrap()[edge])
            });
            for edge_type in 0..self.model(node).edge_types.len() {
                let ids: Vec<_> = chosen.clone().filter(|edge| edge.0 == edge_type).map(|edge| edge.1).collect();
                self.check_choice(hop, node, edge_type, &ids);
            }
            for (edge_type, id) in chosen {
                let of_type = &self.model(node).edge_types[edge_type];
                let sender = Node { part: node.part, node_type: of_type.from, id: of_type.edges[id as usize].src };
                self.edges.push(Edge { hop, sender, receiver, edge_type, id });
            }
        }
        let senders = self.edges[first_edge..].iter().map(|edge| edge.sender);
        let new: BTreeSet<_> = senders.clone().filter(|sender| !self.nodes.contains(sender)).collect();
        self.nodes.extend(new);
        self.levels.resize(self.nodes.len(), hop + 1);
        assert_eq!(found.indices, Vec::from_iter(senders.map(|sender| self.position(sender) as i64)));
        assert_eq!(found.reverse_row_node_ids.unwrap(), Vec::from_iter(self.nodes.iter().map(|node| node.id)));
    }

    fn check<T: Element + PartialEq + std::fmt::Debug>(&self, name: String, expected: impl IntoIterator<Item = T>) {
        assert_eq!(values::<T>(self.batch, &name), Vec::from_iter(expected), "in `{name}`");
    }

    /// Compares the nodes' arrays for the whole batch, or for one type.
    fn check_nodes(&self, node_type: Option<usize>, has_columns: bool) {
        let name = |column: &str| node_type.map_or(column.to_owned(), |index| format!("node_type/{index}/{column}"));
        let kept =
            self.nodes.iter().zip(&self.levels).filter(|(node, _)| node_type.is_none_or(|t| t == node.node_type));
        let nodes = kept.clone().map(|(node, _)| *node);
        let count = |level| kept.clone().filter(|(_, other)| **other == level).count() as i64;
        self.check(name("num_sampled_nodes"), (0..=self.config.hop_count()).map(count));
        self.check(name("node_ids"), nodes.clone().map(|node| node.id));
        self.check(name("node_source"), nodes.clone().map(|node| self.parts[node.part].source as i32));
        let any_disjoint = self.stream.sources.iter().any(|source| !source.merged);
        assert_eq!(self.batch.array(&name("node_seed")).is_some(), any_disjoint);
        if any_disjoint {
            self.check(name("node_seed"), nodes.clone().map(|node| self.parts[node.part].seed));
        }
        assert_eq!(self.batch.array(&name("nodes/feat")).is_some(), has_columns);
        if has_columns {
            self.check(name("nodes/feat"), nodes.flat_map(|node| self.model(node).feat(node.id)));
        }
    }

    fn check_edges(&self, edge_type: Option<usize>, has_columns: bool) {
        let name = |column: &str| edge_type.map_or(column.to_owned(), |index| format!("edge_type/{index}/{column}"));
        let edges = self.edges.iter().filter(|edge| edge_type.is_none_or(|index| index == edge.edge_type));
        let shown = |position: usize| {
            let counts = |node: &&Node| edge_type.is_none() || node.node_type == self.nodes[position].node_type;
            self.nodes[..position].iter().filter(counts).count() as i64
        };
        let count = |hop| edges.clone().filter(|edge| edge.hop == hop).count() as i64;
        self.check(name("num_sampled_edges"), (0..self.config.hop_count()).map(count));
        let senders = edges.clone().map(|edge| self.position(edge.sender));
        self.check(name("edge_index"), senders.chain(edges.clone().map(|edge| edge.receiver)).map(shown));
        self.check(name("edge_ids"), edges.clone().map(|edge| edge.id));
        assert_eq!(self.batch.array(&name("edges/mark")).is_some(), has_columns);
        if has_columns {
            self.check(name("edges/mark"), edges.map(|edge| self.model(edge.sender).mark(edge.id)));
        }
        let has_labels = self.config.task == Task::Link && edge_type.unwrap_or(0) == 0;
        assert_eq!(self.batch.array(&name("edge_label_index")).is_some(), has_labels);
        if has_labels {
            self.check(name("edge_label_index"), self.label_index.iter().copied().map(shown));
        }
    }
}

fn compare(recipe: &Recipe, models: &[&Model], spec: &BatchSpec<'_>, [batch, sampled]: [&Batch; 2]) {
    let mut drawn = Vec::new();
    recipe.mixer().rank_seeds(spec.mix, spec.rank, spec.world_size, &mut drawn);
    let (stream, config) = (recipe.config(), &recipe.config().batch);
    let (parts, nodes, levels, edges, label_index, excluded) = Default::default();
    let mut reference =
        Reference { stream, config, models, batch, sampled, parts, nodes, levels, edges, label_index, excluded };
    match config.task {
        Task::Node => reference.place_nodes(&drawn),
        Task::Link => reference.place_links(&drawn),
        Task::Graph => unreachable!("whole graphs are compared with their files instead"),
    }
    reference.levels = vec![0; reference.nodes.len()];
    (0..config.hop_count()).for_each(|hop| reference.expand(hop));

    let count = |source| drawn.iter().filter(|seed| seed.source == source).count() as i64;
    reference.check("counts".into(), (0..models.len() as u32).map(count));
    assert_eq!((batch.step(), batch.weights()), (spec.mix.step, &spec.mix.weights[..]));
    assert_eq!(&serde_json::from_slice::<Checkpoint>(batch.state()).unwrap(), spec.state_after);
    let model = models[0];
    reference.check_nodes(None, !model.is_typed());
    reference.check_edges(None, !model.is_typed());
    if model.is_typed() {
        reference.check("node_type".into(), reference.nodes.iter().map(|node| node.node_type as i32));
        (0..model.node_counts.len()).for_each(|index| reference.check_nodes(Some(index), index == 0));
        (0..model.edge_types.len())
            .for_each(|index| reference.check_edges(Some(index), model.edge_types[index].has_columns));
    }
}

/// Any legal combination of keys, for three sources.
fn random_keys(random: &mut Rng, is_typed: bool) -> String {
    let sampler = ["uniform", "weighted", "labor", "recent"][random.usize(..4)];
    let (is_link, is_temporal) = (random.bool(), sampler != "labor" && random.u8(..3) == 0);
    let window = if random.bool() { format!(", window: {WINDOW}") } else { String::new() };
    let temporal = format!("{{nodes: {}, inclusive: {}{window}}}", random.u8(..3) > 0, random.bool());
    let temporal = if is_temporal { &temporal } else { "false" };
    let hop_count = random.usize(..4);
    let mut fanouts = || Vec::from_iter((0..hop_count).map(|_| [-1, 0, 1, 2, 2, 3, 5][random.usize(..7)]));
    let fanouts = match is_typed {
        true => serde_json::to_string(&HashMap::from(
            ["rates", "rated_by", "tags", "follows", "likens"].map(|name| (name, fanouts())),
        ))
        .unwrap(),
        false => format!("{:?}", fanouts()),
    };
    let seed_type = match (is_typed, is_link) {
        (false, _) => "",
        (true, false) => ", type: user",
        (true, true) => ", type: rates",
    };
    let held_out = if is_link && random.bool() { ", split: test" } else { "" };
    let mut keys = format!(
        "sources: [{{path: x{seed_type}}}, {{path: y{seed_type}}}, {{path: x{seed_type}{held_out}}}]; names: [a, b, c]; \
         schedule: [{{schedule_type: const, weights: [3, 2, 1]}}]; edge_ids: true; edge_columns: [mark]; \
         fanouts: {fanouts}; sampler: {sampler}; temporal: {temporal}; replace: {}; layout: {}; level: {}; \
         global_batch_size: {}; seed: {}; concat_sources: {:?}",
        sampler != "labor" && random.u8(..3) == 0,
        ["subgraph", "blocks", "induced"][random.usize(..3)],
        if random.u8(..4) == 0 { "batch" } else { "sample" },
        random.u8(1..if is_link { 8 } else { 30 }),
        random.u32(..),
        [(); 3].map(|()| sampler == "labor" || random.u8(..3) > 0),
    );
    if random.u8(..4) == 0 {
        keys += &format!("; message_time_range: [{}, {}]", MESSAGE_TIMES.start, MESSAGE_TIMES.end);
    }
    if is_link {
        let side = ["side: dst", "triplet: true", "side: src", "side: both"][random.usize(..4)];
        let by = if random.bool() { "uniform" } else { "degree" };
        // Few nodes exist at the earliest times, and all may make true pairs.
        let filter = random.bool() && !temporal.contains("nodes: true");
        let negatives = format!("{{count: {}, {side}, by: {by}, filter: {filter}}}", random.u8(..3));
        let exclude = ["true", "true", "false", "all"][random.usize(..4)];
        keys += &format!("; task: link; negatives: {negatives}; exclude: {exclude}");
        keys += if random.bool() { "; label_column: mark" } else { "" };
    }
    keys
}

/// `GRAPHFEED_TEST_CASES` sets the number of streams for each pair of graphs.
#[test]
fn random_streams_agree_with_the_reference_on_any_scratch_slot_and_processor() {
    let cases = std::env::var("GRAPHFEED_TEST_CASES").map_or(150, |cases| cases.parse().unwrap());
    let mut used_scratch = Scratch::default();
    let mut edge_count = 0;
    for pair in 0..4 {
        let is_typed = pair % 2 == 1;
        let (x, y) = (Model::random(2 * pair, is_typed), Model::random(2 * pair + 1, is_typed));
        let mut opened = HashMap::<_, [Arc<Graph>; 2]>::new();
        let random = &mut Rng::with_seed(pair as u64);
        for _ in 0..cases {
            let keys = random_keys(random, is_typed);
            println!("graphs {pair}: {keys}");
            let uninduced = config(3, &keys.replace("layout: induced", "layout: subgraph"));
            let config = config(3, &keys);
            let open = |options: &GraphOptions| [&x, &y].map(|model| model.files.open(options));
            let graphs = opened.entry(GraphOptions::for_stream(&config.batch)).or_insert_with_key(open);
            let bind = |config| Recipe::new(config, [0, 1, 0].map(|index| graphs[index].clone().into()).into());
            let recipe = match bind(config) {
                // At time 0 a small graph has only one user.
                Err(refusal) if is_typed && refusal.to_string().contains("fewer than two of the `user` nodes") => {
                    continue;
                }
                recipe => recipe.unwrap(),
            };
            let step = steps(&recipe).nth(random.usize(..9)).unwrap();
            let world_size = random.u32(1..4);
            let spec = step.spec(random.u32(..world_size), world_size);

            // In a small graph, `filter` may leave a seed edge no negative at all.
            if recipe.sample(&spec, &mut used_scratch).is_err_and(|error| error.to_string().contains("has no negative"))
            {
                continue;
            }
            let batch = make_over(&recipe, &spec, &mut used_scratch, 0);
            compare(&recipe, &[&x, &y, &x], &spec, [&batch, &make(&bind(uninduced).unwrap(), &spec)]);
            let mut portable = Scratch::default();
            (portable.hops.cpu, portable.encoder.cpu) = (Cpu::PORTABLE, Cpu::PORTABLE);
            assert!(make_over(&recipe, &spec, &mut portable, u64::MAX).frame() == batch.frame());
            edge_count += batch.edge_index()[0].len();
        }
    }
    assert!(edge_count > 100 * cases, "the batches had only {edge_count} edges");
}
