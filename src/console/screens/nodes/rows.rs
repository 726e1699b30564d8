//! Which groups, nodes and failing pods are listed.

use std::collections::BTreeMap;

use crate::checks::FailingPod;
use crate::console::derived::fleet::{FleetNode, Group, GroupId, Grouping, NodeHealth};
use crate::console::facts::Facts;
use crate::console::filter::Filter;
use crate::model::{Key, Skew, Text};

/// A group no larger than this shows all its nodes before a larger one shows any healthy ones.
const SMALL_GROUP: usize = 5;

#[derive(PartialEq)]
pub enum RowId {
    Group(GroupId),
    Rest(GroupId),
    Node(Text),
    Pod(Key),
}

#[derive(Clone, Copy)]
pub enum Row<'a> {
    /// With how many of its nodes are in sight.
    Group(&'a Group, usize),
    Node(&'a Group, &'a FleetNode),
    /// Stands for the last so many of its nodes.
    Rest(&'a Group, usize),
    Pod(&'a FailingPod),
}

impl<'a> Row<'a> {
    pub fn is(&self, object: &RowId) -> bool {
        match (self, object) {
            (Self::Node(_, member), RowId::Node(name)) => member.name == *name,
            (Self::Pod(failing), RowId::Pod(key)) => failing.pod == *key,
            (Self::Group(group, _), RowId::Group(id)) | (Self::Rest(group, _), RowId::Rest(id)) => group.id == *id,
            _ => false,
        }
    }

    pub fn id(&self) -> RowId {
        match self {
            Self::Group(group, _) => RowId::Group(group.id.clone()),
            Self::Rest(group, _) => RowId::Rest(group.id.clone()),
            Self::Node(_, member) => RowId::Node(member.name.clone()),
            Self::Pod(failing) => RowId::Pod(failing.pod.clone()),
        }
    }

    pub fn group(&self) -> Option<&'a Group> {
        match self {
            Self::Group(group, _) | Self::Rest(group, _) | Self::Node(group, _) => Some(group),
            Self::Pod(_) => None,
        }
    }
}

#[derive(Default)]
pub struct Listing {
    pub grouping: Grouping,
    pub filter: Filter,
    /// The groups that the operator has opened or closed.
    pub unfolded: BTreeMap<GroupId, bool>,
}

pub fn troubled(group: &Group) -> usize {
    group.members.partition_point(|member| member.trouble != NodeHealth::None)
}

/// How many nodes each group shows, so that every group's own line is within `room` rows. Nodes in trouble come first,
/// then small groups whole, those with skew before the others, and then a share of the rest.
fn shares(groups: &[Group], room: usize) -> Vec<usize> {
    let mut shown = vec![0; groups.len()];
    // A group that shows some of its nodes has a row for the rest.
    let rows = |group: &Group, shown: usize| if shown == 0 { 0 } else { group.members.len().min(shown + 1) };
    let left = |shown: &[usize]| {
        room.saturating_sub(
            groups.len() + groups.iter().zip(shown).map(|(group, shown)| rows(group, *shown)).sum::<usize>(),
        )
    };
    if groups.iter().map(|group| group.members.len()).sum::<usize>() <= left(&shown) {
        return vec![usize::MAX; groups.len()];
    }
    let each = left(&shown) / groups.iter().filter(|group| troubled(group) > 0).count().max(1);
    groups
        .iter()
        .zip(&mut shown)
        .for_each(|(group, shown)| *shown = troubled(group).min(each.saturating_sub(1).max(1)));
    let mut small = Vec::from_iter(groups.iter().enumerate().filter(|(_, group)| group.members.len() <= SMALL_GROUP));
    small.sort_by_key(|(_, group)| group.skew == Some(Skew::Level));
    for (at, group) in small {
        if group.members.len() - rows(group, shown[at]) <= left(&shown) {
            shown[at] = group.members.len();
        }
    }
    let is_cut = |(group, shown): &(&Group, &usize)| **shown < group.members.len();
    let each = left(&shown) / groups.iter().zip(&shown).filter(is_cut).count().max(1);
    let share = |(group, shown): (&Group, usize)| match rows(group, shown) + each {
        rows if rows >= group.members.len() => usize::MAX,
        rows => rows.saturating_sub(1),
    };
    groups.iter().zip(shown).map(share).collect()
}

impl Listing {
    pub fn matching<'a>(&self, group: &'a Group) -> impl Iterator<Item = &'a FleetNode> {
        group.members.iter().map(|member| &**member).filter(|member| self.filter.passes(&member.text))
    }

    /// The nodes' rows, for a list that has about so much room, and then the pods'.
    pub fn rows<'a>(&self, facts: &'a Facts, room: usize) -> Vec<Row<'a>> {
        let groups = facts.derived.fleet.groups(self.grouping);
        let mut rows = Vec::new();
        for (group, share) in groups.iter().zip(shares(groups, room)) {
            let most = match self.unfolded.get(&group.id) {
                _ if self.filter.is_on() => usize::MAX,
                Some(false) => 0,
                None => share,
                Some(true) => usize::MAX,
            };
            let shown = Vec::from_iter(self.matching(group).take(most));
            if shown.is_empty() && self.filter.is_on() {
                continue;
            }
            rows.push(Row::Group(group, shown.len()));
            rows.extend(shown.iter().map(|member| Row::Node(group, member)));
            if !self.filter.is_on() && (1..group.members.len()).contains(&shown.len()) {
                rows.push(Row::Rest(group, group.members.len() - shown.len()));
            }
        }
        let pods = self.filter.apply(&facts.view.diagnosis.failing_pods, &facts.derived.index.failing_pods);
        rows.extend(pods.map(Row::Pod));
        rows
    }
}
