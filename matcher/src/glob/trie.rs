//! A forest of tries, whose edges are the steps of globs.

use std::hash::Hash;
use std::num::NonZeroU32;

use foldhash::HashMap;

/// There is about one node for each character that a glob does not share with another.
const MAX_NODES: usize = 16_000_000;
/// The nodes grow by a quarter at a time. Doubling could leave half of their memory unused.
const GROWTH_DIVISOR: usize = 4;

/// Globs made of steps `S`, each with a value `V`.
#[derive(Debug)]
pub(super) struct Trie<S, V> {
    nodes: Vec<Node<S>>,
    /// The values of the globs that end at each node.
    values: HashMap<NodeId, Vec<V>>,
    /// Each child but the first, by its parent and its step. Otherwise adding a glob would walk lists
    /// of siblings, which grow with the number of globs.
    later_children: HashMap<(NodeId, S), NodeId>,
}

/// A node's position in the trie, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct NodeId(NonZeroU32);

#[derive(Debug)]
struct Node<S> {
    /// The step that leads here from the parent. A root has none.
    step: Option<S>,
    first_child: Option<NodeId>,
    next_sibling: Option<NodeId>,
}

#[derive(Debug, thiserror::Error)]
#[error("together they may have at most {MAX_NODES} characters")]
pub(crate) struct TooManyGlobs;

impl<S: Copy + Eq + Hash, V> Trie<S, V> {
    pub(super) fn new() -> Self {
        Self {
            nodes: Vec::new(),
            values: HashMap::default(),
            later_children: HashMap::default(),
        }
    }

    pub(super) fn add_root(&mut self) -> Result<NodeId, TooManyGlobs> {
        self.add_node(None, None)
    }

    pub(super) fn insert(
        &mut self,
        root: NodeId,
        steps: impl IntoIterator<Item = S>,
        value: V,
    ) -> Result<(), TooManyGlobs> {
        let mut node = root;
        for step in steps {
            node = match self.child(node, step) {
                Some(child) => child,
                None => self.add_child(node, step)?,
            };
        }
        // Most globs are written once, so a first value gets no spare room.
        let values = self.values.entry(node);
        values.or_insert_with(|| Vec::with_capacity(1)).push(value);
        Ok(())
    }

    /// The steps that lead on from `parent`, each with the node that it leads to.
    pub(super) fn children(&self, parent: NodeId) -> impl Iterator<Item = (S, NodeId)> {
        let mut next = self.nodes[parent.index()].first_child;
        std::iter::from_fn(move || {
            let child = next?;
            let node = &self.nodes[child.index()];
            next = node.next_sibling;
            Some((node.step?, child))
        })
    }

    /// The values of the globs that end at `node`.
    pub(super) fn values(&self, node: NodeId) -> &[V] {
        self.values.get(&node).map_or(&[], Vec::as_slice)
    }

    fn child(&self, parent: NodeId, step: S) -> Option<NodeId> {
        let (first_step, first) = self.children(parent).next()?;
        if first_step == step {
            return Some(first);
        }
        self.later_children.get(&(parent, step)).copied()
    }

    fn add_child(&mut self, parent: NodeId, step: S) -> Result<NodeId, TooManyGlobs> {
        let former_first = self.children(parent).next();
        if let Some((step, child)) = former_first {
            self.later_children.insert((parent, step), child);
        }
        let sibling = self.nodes[parent.index()].first_child;
        let child = self.add_node(Some(step), sibling)?;
        self.nodes[parent.index()].first_child = Some(child);
        Ok(child)
    }

    fn add_node(
        &mut self,
        step: Option<S>,
        next_sibling: Option<NodeId>,
    ) -> Result<NodeId, TooManyGlobs> {
        if self.nodes.len() == MAX_NODES {
            return Err(TooManyGlobs);
        }
        if self.nodes.len() == self.nodes.capacity() {
            self.nodes
                .reserve_exact(self.nodes.len() / GROWTH_DIVISOR + 1);
        }
        let id = NodeId(NonZeroU32::MIN.saturating_add(self.nodes.len() as u32));
        self.nodes.push(Node {
            step,
            first_child: None,
            next_sibling,
        });
        Ok(id)
    }
}

impl NodeId {
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}
