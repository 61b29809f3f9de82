//! Who takes part in an epoch, and which group of which member holds each shard.

use std::ops::Range;

use slatemill_protocol::stream::{Assignment, Epoch, Member};
use slatemill_state::{Shards, shard_of};

/// With several groups to a thread, one that finishes early finds more to do.
const GROUPS_PER_THREAD: usize = 4;

/// An epoch's members, which are known by their indexes.
pub struct Membership {
    pub epoch: Epoch,
    pub me: usize,
    /// Of each member.
    pub threads: Vec<u32>,
    pub routes: ShardRoutes,
}

impl Membership {
    pub fn new(Assignment { epoch, members, .. }: &Assignment, me: usize) -> Self {
        let threads = members.iter().map(|member| member.threads).collect();
        Self { epoch: *epoch, me, threads, routes: ShardRoutes::new(members) }
    }

    pub fn all(&self) -> Range<usize> {
        0..self.threads.len()
    }
}

/// Groups are numbered across the members.
pub struct ShardRoutes {
    group_of_shard: Vec<u32>,
    /// Each group's member and shards.
    pub groups: Vec<(usize, Shards)>,
}

impl ShardRoutes {
    pub fn new(members: &[Member]) -> Self {
        let mut groups = Vec::<(usize, Shards)>::new();
        for (index, Member { shards, threads, .. }) in members.iter().enumerate() {
            let shards = Vec::from_iter(shards.iter().flat_map(Range::clone));
            let count =
                if *threads > 1 { shards.len().min(*threads as usize * GROUPS_PER_THREAD) } else { 1 };
            let bound = |group| shards.len() * group / count;
            let share = |group| shards[bound(group)..bound(group + 1)].iter().copied().collect();
            groups.extend((0..count).map(|group| (index, share(group))));
        }
        let mut shards = Vec::from_iter(
            (0..).zip(&groups).flat_map(|(group, (_, own))| own.iter().map(move |shard| (shard, group))),
        );
        shards.sort_unstable();
        Self { group_of_shard: shards.into_iter().map(|(_, group)| group).collect(), groups }
    }

    #[inline]
    pub fn group(&self, hash: u64) -> usize {
        self.group_of_shard[shard_of(hash, self.group_of_shard.len() as u32) as usize] as usize
    }

    pub fn member(&self, hash: u64) -> usize {
        self.groups[self.group(hash)].0
    }

    pub fn groups_of(&self, member: usize) -> Range<usize> {
        let before = |member| self.groups.partition_point(|(owner, _)| *owner < member);
        before(member)..before(member + 1)
    }

    pub fn shards_of(&self, member: usize) -> Shards {
        self.groups[self.groups_of(member)].iter().flat_map(|(_, shards)| shards.iter()).collect()
    }
}
