//! The small posts that have come to a worker while its last call to the leader is open, and that go on as one.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use slatemill_connectors::{Post, PostOutcome};
use slatemill_memory::Reservation;
use tokio::sync::oneshot;

use super::error::HttpError;
use crate::exchange::Exchange;

/// What the leader of that epoch has done with a post.
pub type Answer = Result<(Arc<Exchange>, PostOutcome), HttpError>;

type Client = oneshot::Sender<Answer>;
type WaitingPost = (Post, Reservation, Client);

/// A source, and whether clients wait for the commit.
pub type PostKind = (usize, bool);

/// A kind has an entry for as long as a task is passing its posts on.
#[derive(Default)]
pub struct SmallPosts(Mutex<HashMap<PostKind, Vec<WaitingPost>>>);

impl SmallPosts {
    /// Says whether the caller is to start that task.
    pub fn push(&self, post: Post, room: Reservation, client: Client) -> bool {
        let (mut kinds, kind) = (self.0.lock(), (post.source, post.wait));
        let is_first = !kinds.contains_key(&kind);
        kinds.entry(kind).or_default().push((post, room, client));
        is_first
    }

    /// All that wait, as one post. With none, the task is to end.
    pub fn take(&self, kind: PostKind) -> Option<(Post, Reservation, Vec<Client>)> {
        let mut kinds = self.0.lock();
        let mut all = kinds.remove(&kind)?.into_iter();
        let (first, mut room, client) = all.next()?;
        kinds.insert(kind, Vec::new());
        drop(kinds);
        let (mut others, mut clients) = (Vec::new(), vec![client]);
        for (post, more, client) in all {
            others.push(post);
            room.merge(more);
            clients.push(client);
        }
        Some((first.joined_with(others), room, clients))
    }
}

#[cfg(test)]
mod tests {
    use slatemill_memory::Pool;

    use super::*;

    #[test]
    fn posts_of_one_kind_are_joined_in_order_and_one_task_at_a_time_takes_them() {
        let (posts, pool) = (SmallPosts::default(), Pool::new(9));
        let push = |wait, text: &'static str| {
            let post = Post::new(0, wait, text.into());
            posts.push(post, pool.try_reserve(1).unwrap(), oneshot::channel().0)
        };
        let take = || posts.take((0, true)).map(|(post, _, clients)| (post.text, clients.len()));
        assert_eq!([push(true, "a\n"), push(false, "b\n"), push(true, "c\nd\n")], [true, true, false]);
        assert_eq!(take(), Some(("a\nc\nd\n".into(), 2)));
        assert!(!push(true, "e\n"));
        assert_eq!([take(), take()], [Some(("e\n".into(), 1)), None]);
        assert!(push(true, "f\n"));
    }
}
