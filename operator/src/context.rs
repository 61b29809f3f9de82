//! What all controllers share.

use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use kube::runtime::reflector::Store;
use slatemill_control::Switchboard;
use tokio::sync::watch;

use crate::config::Config;
use crate::directory::Directory;

/// Pods and the two kinds of job.
const WATCHES: u8 = 3;

pub struct Context {
    pub client: Client,
    pub config: Config,
    /// Every worker pod, as last watched.
    pub pods: Store<Pod>,
    pub directory: Directory,
    pub switchboard: Switchboard,
    listed: watch::Sender<u8>,
}

impl Context {
    pub fn new(client: Client, config: Config, pods: Store<Pod>) -> Self {
        let (directory, switchboard) = Default::default();
        Self { client, config, pods, directory, switchboard, listed: watch::Sender::new(0) }
    }

    /// Records that one watch has had its first full list.
    pub fn mark_listed(&self) {
        self.listed.send_modify(|listed| *listed += 1);
    }

    /// Waits until every watch has. Before that, a pod or job that is not known may still exist.
    pub async fn all_listed(&self) {
        let _ = self.listed.subscribe().wait_for(|listed| *listed >= WATCHES).await;
    }
}
