//! The Slatemill operator: one controller per job, which drives the job's actor and keeps its pods.
//!
//! It touches no user data and reads no Secret. Everything it knows is in the API server, so it can be killed at
//! any time.

mod calls;
mod config;
mod context;
mod controller;
mod directory;
mod events;
mod fleet;
mod gate;
mod health;
mod kinds;
mod pod;
mod status;
#[cfg(test)]
mod tests;
mod watch;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::sync::Arc;

use axum::routing::get;
use axum::serve::ListenerExt;
use clap::Parser;
use slatemill_coordinator::BatchCoordinator;
use slatemill_coordinator::stream::StreamCoordinator;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::config::Config;
use crate::context::Context;
use crate::gate::TokenGate;

#[tokio::main]
async fn main() -> ExitCode {
    let filter = EnvFilter::try_from_env("SLATEMILL_LOG").unwrap_or_else(|_| "info".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_ansi(std::io::stdout().is_terminal()).init();
    match run(Config::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(config: Config) -> Result<(), Box<dyn std::error::Error>> {
    let listener = TcpListener::bind(config.listen).await?.tap_io(|stream| drop(stream.set_nodelay(true)));
    let (pods, pod_writer) = kube::runtime::reflector::store();
    let context = Arc::new(Context::new(kube::Client::try_default().await?, config, pods));
    let listed = context.clone();
    let routes = (context.switchboard.router(TokenGate::new(context.clone())))
        .route("/healthz", get(async || "ok"))
        .route("/readyz", get(async move || listed.all_listed().await));
    let mut terminate = signal(SignalKind::terminate())?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "started");
    tokio::select! {
        served = axum::serve(listener, routes).into_future() => served?,
        () = watch::pods(&context, pod_writer) => {}
        () = watch::jobs::<BatchCoordinator>(&context) => {}
        () = watch::jobs::<StreamCoordinator>(&context) => {}
        _ = terminate.recv() => {}
    }
    Ok(())
}
