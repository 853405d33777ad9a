//! The hop loop, which every layout, strategy and kind of graph goes through.
//!
//! It hands the commonest spans of columns to [`plain`], which picks the same edges faster.

use std::ops::Range;

use super::cpu::{Cpu, prefetch};
use super::exclusions::Exclusions;
use super::look_ahead::{self, ColumnReads, look_ahead};
use super::node_bits::NodeBits;
use super::number::{HopSenders, MAX_INDEX, Numberer};
use super::pick::{InEdges, Picker};
use super::plain::{self, PlainHop};
use super::read_ahead::{HopReads, ReadAhead};
use super::subgraphs::{Hop, Subgraph, Subgraphs};
use super::topology::{Relation, Topology, prefetch_index};
use crate::config::{Layout, SamplerKind};
use crate::graph::Indexes;

/// Senders are prefetched as they are picked, and loaded once so many wait, by when most have arrived.
const PICKS_PER_LOAD: usize = 512;
/// The senders of a list this short have been prefetched by the time that its column comes.
const SHORT_LIST: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub hop_count: usize,
    pub layout: Layout,
    pub kind: SamplerKind,
    pub replace: bool,
    pub keeps_edge_numbers: bool,
    pub keeps_edge_types: bool,
}

/// How large the result may grow, and the least that each of its nodes and edges will cost.
#[derive(Clone, Copy, Debug)]
pub struct SizeLimit {
    pub limit_bytes: usize,
    pub node_bytes: usize,
    pub edge_bytes: usize,
}

#[derive(Debug)]
pub struct OverLimit;

impl SizeLimit {
    /// What is left beside an array of so many int64 values.
    pub fn less_int64s(self, count: usize) -> Result<Self, OverLimit> {
        let limit_bytes = self.limit_bytes.checked_sub(count.saturating_mul(size_of::<i64>()));
        limit_bytes.filter(|_| count <= MAX_INDEX).map(|limit_bytes| Self { limit_bytes, ..self }).ok_or(OverLimit)
    }

    /// How many edges fit beside these nodes.
    pub fn edges_beside(self, node_count: usize) -> Result<usize, OverLimit> {
        let left_bytes = self.limit_bytes.checked_sub(node_count.saturating_mul(self.node_bytes));
        let indexes_left = MAX_INDEX.checked_sub(node_count);
        left_bytes.zip(indexes_left).map(|(bytes, indexes)| indexes.min(bytes / self.edge_bytes)).ok_or(OverLimit)
    }
}

/// The hop loop's working memory.
#[derive(Default)]
pub struct Sampler {
    read_ahead: ReadAhead,
    picker: Picker,
    /// For the picks that wait: a topology, one of its relations, and where its stretch of picks ends.
    stretches: Vec<([usize; 2], usize)>,
    numberer: Numberer,
    /// The nodes of the subgraph whose induced edges are being found.
    inside: NodeBits,
    known: Vec<Range<usize>>,
    edges: Vec<Range<usize>>,
}

/// What stays the same through all hops.
#[derive(Clone, Copy)]
struct Setting<'a> {
    rules: Rules,
    topologies: &'a [Topology<'a>],
    exclusions: &'a Exclusions,
}

impl<'a> Setting<'a> {
    /// For the first so many of a span's `nodes`, if [`plain`] can sample those.
    #[inline(always)]
    fn plain(self, subgraph: Subgraph, hop: usize, nodes: &[u32]) -> Option<(PlainHop<'a>, usize)> {
        let Rules { kind, replace, keeps_edge_numbers, .. } = self.rules;
        let sees_all = subgraph.visible.is_none() && self.exclusions.is_empty();
        if kind != SamplerKind::Uniform || replace || !sees_all || nodes.len() < plain::MIN_COLUMNS {
            return None;
        }
        let topology = &self.topologies[subgraph.topology as usize];
        let incoming = topology.incoming(nodes[0]);
        let mut sampled = topology.relations[incoming].iter().filter(|relation| relation.fanouts[hop] != 0);
        let relation = sampled.next().filter(|_| sampled.next().is_none())?;
        let fanout = usize::try_from(relation.fanouts[hop]).ok()?;
        let numbers = match relation.edge_numbers {
            _ if !keeps_edge_numbers => None,
            Indexes::U32(numbers) => Some(numbers),
            Indexes::U64(_) => return None,
        };
        (fanout <= plain::MAX_FANOUT)
            .then(|| (PlainHop { relation, fanout, numbers }, topology.count_first_type(nodes)))
    }
}

impl Sampler {
    /// Adds the hops to subgraphs that so far have only seeds.
    pub fn expand(
        &mut self,
        cpu: Cpu,
        rules: Rules,
        limit: SizeLimit,
        topologies: &[Topology<'_>],
        exclusions: &Exclusions,
        out: &mut Subgraphs,
    ) -> Result<(), OverLimit> {
        let setting = Setting { rules, topologies, exclusions };
        self.picker.picks.clear();
        self.stretches.clear();
        for hop in 0..rules.hop_count {
            let induces = rules.layout == Layout::Induced && hop + 1 == rules.hop_count;
            if induces {
                out.drop_edges();
            }
            let first_level = if induces || rules.layout == Layout::Blocks { 0 } else { hop };
            let column_count = out.indptr.len() + out.nodes.len() - out.level(first_level).start;
            let max_edges = limit.less_int64s(column_count)?.edges_beside(out.nodes.len())?;
            let reads = HopReads {
                hop,
                first_level,
                needs_edge_numbers: rules.keeps_edge_numbers,
                scans_columns: rules.kind == SamplerKind::Labor,
            };
            let _paging = self.read_ahead.before_hop(reads, topologies, out);
            cpu.run(
                #[inline(always)]
                || match induces {
                    true => self.pick_edges::<true>(setting, first_level..hop + 1, max_edges, out),
                    false => self.pick_edges::<false>(setting, first_level..hop + 1, max_edges, out),
                },
            )?;
            cpu.run(
                #[inline(always)]
                || self.number_senders(topologies, first_level..hop + 1, out),
            );
        }
        Ok(())
    }

    /// Adds a hop that expands the nodes of `levels`. Its senders are left as flat numbers. One that `INDUCES` takes
    /// all edges whose senders the subgraph already has, and no others.
    #[inline(always)]
    fn pick_edges<const INDUCES: bool>(
        &mut self,
        setting: Setting<'_>,
        levels: Range<usize>,
        max_edges: usize,
        out: &mut Subgraphs,
    ) -> Result<(), OverLimit> {
        let Setting { rules, topologies, exclusions } = setting;
        let (hop, first_edge, first_start) = (out.hops.len(), out.senders.len(), out.indptr.len());
        out.indptr.push(first_edge as u32);
        let member_count = out.members.len();
        for (level, member) in levels.clone().flat_map(|level| (0..member_count).map(move |subgraph| (level, subgraph)))
        {
            let subgraph = out.members[member];
            let (topology, key) = (&topologies[subgraph.topology as usize], subgraph.key.with(hop as u64));
            let mut span = out.span(level, member);
            while let Some((plain_hop, count)) = setting.plain(subgraph, hop, &out.nodes[span.clone()])
                && out.senders.len() + self.picker.picks.all().len() + plain_hop.fanout * count <= max_edges
            {
                self.load_picks(setting, out);
                plain_hop.pick(key, span.start..span.start + count, out);
                if rules.keeps_edge_types {
                    out.edge_types.resize(out.senders.len(), plain_hop.relation.edge_type);
                }
                span.start += count;
            }
            if INDUCES && !span.is_empty() {
                let nodes = levels.clone().flat_map(|level| &out.nodes[out.span(level, member)]);
                self.inside.refill(topology.node_count(), nodes.copied());
            }
            let kind = if INDUCES { SamplerKind::Uniform } else { rules.kind };
            let reads = ColumnReads {
                hop,
                kind,
                searches_times: subgraph.visible.is_some(),
                needs_edge_numbers: rules.keeps_edge_numbers,
            };
            let hides_none = !INDUCES && exclusions.is_empty() && subgraph.own_link.is_none();
            let takes_all_of_few = hides_none && kind != SamplerKind::Weighted && !rules.replace;
            for position in span {
                if position % look_ahead::GROUP == 0 {
                    look_ahead(topology, out, [level * member_count + member, position], reads);
                }
                let node = out.nodes[position];
                for index in topology.incoming(node) {
                    let relation = &topology.relations[index];
                    let fanout = usize::try_from(relation.fanouts[hop]).ok();
                    if fanout == Some(0) {
                        continue;
                    }
                    let mut edges = relation.edges_to(node);
                    let first_edge = edges.start;
                    if let (Some(span), Some(times)) = (subgraph.visible, relation.times) {
                        let visible = span.find_in(&times[edges], |&time| time);
                        edges = first_edge + visible.start..first_edge + visible.end;
                    }
                    if edges.is_empty() {
                        continue;
                    }
                    let most = fanout
                        .map_or(edges.len(), |fanout| if rules.replace { fanout } else { fanout.min(edges.len()) });
                    // Few of a hub's edges may be induced, so those are counted once they are found.
                    if !INDUCES && out.senders.len() + self.picker.picks.all().len() + most > max_edges {
                        return Err(OverLimit);
                    }
                    // With no pick waiting before it, a short list that is taken whole can skip the queue.
                    if takes_all_of_few && edges.len() <= most.min(SHORT_LIST) && self.picker.picks.all().is_empty() {
                        add_short_list(rules, relation, edges, out);
                        continue;
                    }
                    let column = InEdges { relation, node, first_edge, edges, fanout, key };
                    let own_link = subgraph.own_link.and_then(|link| link.seen_from(node));
                    let has_exclusions = exclusions.may_concern(topology.graph_id, node);
                    let is_inside =
                        |edge: usize| !INDUCES || self.inside.contains(relation.first_sender + relation.senders[edge]);
                    if relation.is_excludable && (has_exclusions || own_link.is_some()) {
                        let own_times = relation.times.filter(|_| relation.has_own_times);
                        let allowed = |edge: usize| {
                            let sender = relation.first_sender + relation.senders[edge];
                            let is_own = |(other, time)| sender == other && own_times.is_none_or(|it| it[edge] == time);
                            let is_excluded = has_exclusions && exclusions.contains(topology.graph_id, node, sender);
                            is_inside(edge) && !is_excluded && !own_link.is_some_and(is_own)
                        };
                        self.picker.pick(kind, rules.replace, column, allowed);
                    } else {
                        self.picker.pick(kind, rules.replace, column, is_inside);
                    }
                    if INDUCES && out.senders.len() + self.picker.picks.all().len() > max_edges {
                        return Err(OverLimit);
                    }
                    self.queue_loads(rules, relation, [subgraph.topology as usize, index]);
                }
                out.indptr.push((out.senders.len() + self.picker.picks.all().len()) as u32);
                if self.picker.picks.all().len() >= PICKS_PER_LOAD {
                    self.load_picks(setting, out);
                }
            }
        }
        self.load_picks(setting, out);
        let columns = out.level(levels.start).start..out.nodes.len();
        out.hops.push(Hop { columns, edges: first_edge..out.senders.len(), first_start });
        Ok(())
    }

    /// Prefetches what the last column's picks will need, and notes whose they are.
    #[inline(always)]
    fn queue_loads(&mut self, rules: Rules, relation: &Relation<'_>, owner: [usize; 2]) {
        let picks = &self.picker.picks;
        for &edge in picks.column() {
            prefetch(relation.senders, edge);
        }
        if rules.keeps_edge_numbers {
            for &edge in picks.column() {
                prefetch_index(relation.edge_numbers, edge);
            }
        }
        match self.stretches.last_mut() {
            Some((last_owner, end)) if *last_owner == owner => *end = picks.all().len(),
            _ => self.stretches.push((owner, picks.all().len())),
        }
    }

    #[inline(always)]
    fn load_picks(&mut self, Setting { rules, topologies, .. }: Setting<'_>, out: &mut Subgraphs) {
        let mut start = 0;
        for &([topology, relation], end) in &self.stretches {
            let (relation, edges) = (&topologies[topology].relations[relation], &self.picker.picks.all()[start..end]);
            out.senders.extend(edges.iter().map(|&edge| relation.first_sender + relation.senders[edge]));
            if rules.keeps_edge_numbers {
                out.edge_numbers.extend(edges.iter().map(|&edge| relation.edge_numbers.get(edge)));
            }
            if rules.keeps_edge_types {
                out.edge_types.resize(out.senders.len(), relation.edge_type);
            }
            start = end;
        }
        self.stretches.clear();
        self.picker.picks.clear();
    }

    /// Turns the last hop's senders into positions, which adds a level.
    #[inline(always)]
    fn number_senders(&mut self, topologies: &[Topology<'_>], levels: Range<usize>, out: &mut Subgraphs) {
        let hop = out.hops[out.hops.len() - 1].clone();
        for subgraph in 0..out.members.len() {
            self.known.clear();
            self.known.extend((0..levels.end).map(|level| out.span(level, subgraph)));
            self.edges.clear();
            self.edges.extend(self.known[levels.clone()].iter().map(|span| out.edges_to(&hop, span.clone())));
            self.numberer.number(HopSenders {
                node_count: topologies[out.members[subgraph].topology as usize].node_count(),
                nodes: &mut out.nodes,
                senders: &mut out.senders,
                known: &self.known,
                edges: &self.edges,
            });
            out.span_ends.push(out.nodes.len() as u32);
        }
    }
}

/// Copies a fixed number of values and cuts the surplus off, where a loop would be mispredicted for most lists.
#[inline(always)]
fn add_short_list(rules: Rules, relation: &Relation<'_>, edges: Range<usize>, out: &mut Subgraphs) {
    let end = out.senders.len() + edges.len();
    let flat = |sender: u32| relation.first_sender.wrapping_add(sender);
    match relation.senders[edges.start..].first_chunk::<SHORT_LIST>() {
        // Reading on from a lone edge could cost a line that nothing has prefetched.
        Some(senders) if edges.len() > 1 => out.senders.extend_from_slice(&senders.map(flat)),
        _ => out.senders.extend(relation.senders[edges.clone()].iter().copied().map(flat)),
    }
    out.senders.truncate(end);
    if rules.keeps_edge_types {
        out.edge_types.extend_from_slice(&[relation.edge_type; SHORT_LIST]);
        out.edge_types.truncate(end);
    }
    if rules.keeps_edge_numbers {
        out.edge_numbers.extend(edges.map(|edge| relation.edge_numbers.get(edge)));
    }
}
