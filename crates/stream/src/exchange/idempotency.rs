//! The idempotency keys of a member's shards, between a post's arrival and their place in the ledger.
//!
//! The member claims a new key, and offers its post to the leader under a ticket. The leader names the ticket as it admits
//! the post, and so before the next barrier on the same connection. A checkpoint thus has a key just if it has the post.

use std::collections::HashMap;

use slatemill_state::LedgerEntry;

/// `C` is a client that waits for its post to be admitted.
pub struct KeyClaims<C> {
    /// The digest under each key that is claimed or admitted, by its ledger.
    digests: HashMap<(usize, String), Option<Vec<u8>>>,
    tickets: HashMap<u64, (Vec<LedgerEntry>, Vec<C>)>,
    last_ticket: u64,
    admitted: Vec<LedgerEntry>,
}

impl<C> Default for KeyClaims<C> {
    fn default() -> Self {
        Self { digests: HashMap::new(), tickets: HashMap::new(), last_ticket: 0, admitted: Vec::new() }
    }
}

impl<C> KeyClaims<C> {
    /// The digest that this key has come with before, if the ledger does not have it yet.
    pub fn digest(&self, key: &LedgerEntry) -> Option<Vec<u8>> {
        self.digests.get(&(key.ledger, key.key.clone()))?.clone()
    }

    /// Gives a ticket.
    pub fn claim(&mut self, keys: Vec<LedgerEntry>, clients: Vec<C>) -> u64 {
        self.digests.extend(keys.iter().map(|key| ((key.ledger, key.key.clone()), key.value.clone())));
        self.last_ticket += 1;
        self.tickets.insert(self.last_ticket, (keys, clients));
        self.last_ticket
    }

    pub fn admit(&mut self, ticket: u64) -> Vec<C> {
        let (keys, clients) = self.tickets.remove(&ticket).unwrap_or_default();
        self.admitted.extend(keys);
        clients
    }

    /// The leader has not taken its post.
    pub fn withdraw(&mut self, ticket: u64) -> Vec<C> {
        let (keys, clients) = self.tickets.remove(&ticket).unwrap_or_default();
        self.forget(&keys);
        clients
    }

    /// Those that the ledger has yet to get, oldest first.
    pub fn admitted(&self) -> &[LedgerEntry] {
        &self.admitted
    }

    /// The ledger has so many of them now.
    pub fn mark_written(&mut self, count: usize) {
        let keys = Vec::from_iter(self.admitted.drain(..count));
        self.forget(&keys);
    }

    fn forget(&mut self, keys: &[LedgerEntry]) {
        keys.iter().for_each(|key| _ = self.digests.remove(&(key.ledger, key.key.clone())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_known_from_its_claim_and_reaches_the_ledger_only_once_its_post_is_admitted() {
        let key = |name: &str| LedgerEntry { ledger: 0, key: name.into(), value: Some(name.into()) };
        let mut claims = KeyClaims::default();
        let [a, b, _] = ["a", "b", "c"].map(|name| claims.claim(vec![key(name)], vec![name]));
        let known = |claims: &KeyClaims<_>| ["a", "b", "c"].map(|name| claims.digest(&key(name)).is_some());
        assert_eq!((claims.admit(a), claims.withdraw(b)), (vec!["a"], vec!["b"]));
        assert_eq!(known(&claims), [true, false, true]);
        assert_eq!(Vec::from_iter(claims.admitted().iter().map(|it| &it.key)), ["a"]);
        claims.mark_written(1);
        assert_eq!(known(&claims), [false, false, true]);
    }
}
