//! The operator's metrics, read from the jobs' statuses at each scrape. So a deleted job leaves no series behind.
//!
//! Labels come from names in a spec and from fixed lists. Keys, messages and the names of functions' own counters come
//! from data, and stay out.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::{Metric, Registry};
use slatemill_crds::{ConditionType, MapReduceJobStatus, Phase, StreamJobStatus};
use slatemill_dashboard::{CachedJob, CachedSchedule, JobCache, JobStatus};
use slatemill_protocol::stream::{DEAD_LETTERS, EVENTS, LATE_EVENTS};

const PHASES: [Phase; 5] =
    [Phase::Pending, Phase::Running, Phase::Suspended, Phase::Succeeded, Phase::Failed];

type Labels = Vec<(&'static str, String)>;

pub fn of(cache: &JobCache, is_leading: bool) -> Registry {
    let mut out = MetricsWriter { registry: Registry::with_prefix("slatemill"), ..MetricsWriter::default() };
    let leader = ConstGauge::new(i64::from(is_leading));
    out.registry.register("operator_leader", "1 on the replica that leads", leader);
    for job in &cache.jobs() {
        // `job` and `namespace` are Prometheus's own names for what it scrapes.
        let names = [("job_namespace", &job.namespace), ("job_name", &job.name), ("kind", &job.kind)];
        out.labels = names.map(|(label, value)| (label, value.clone())).into();
        common(&mut out, job);
        match &job.status {
            JobStatus::Batch(status) => {
                batch(&mut out, status);
                out.gauge("batch_reuse", "1 if the job has reuse", job.outline.has_reuse);
                if let Some(limit) = job.outline.round_limit {
                    out.gauge("batch_round_limit", "The most rounds of a repeat that has until", limit);
                }
            }
            JobStatus::Stream(status) => {
                stream(&mut out, status);
                event_time(&mut out, status);
                out.gauge("stream_savepoints", "Names in state.savepoints", job.outline.savepoints.len());
            }
        }
    }
    for cached in &cache.schedules() {
        out.labels = vec![("job_namespace", cached.namespace.clone()), ("schedule", cached.name.clone())];
        schedule(&mut out, cached);
    }
    out.registry
}

/// For each count in `status.store`: its metric, and that one's help.
const STORE_METRICS: [(&str, &str, &str); 6] = [
    ("reads", "job_store_reads", "GET and HEAD requests to the store so far"),
    ("writes", "job_store_writes", "PUT and POST requests to the store so far"),
    ("lists", "job_store_lists", "LIST requests to the store so far"),
    ("deletes", "job_store_deletes", "Requests to delete from the store so far"),
    ("bytesRead", "job_store_read_bytes", "Bytes read from the store so far"),
    ("bytesWritten", "job_store_written_bytes", "Bytes written to the store so far"),
];

fn common(out: &mut MetricsWriter, job: &CachedJob) {
    let status = job.status.common();
    for phase in PHASES {
        out.with_label("phase", format!("{phase:?}"), |out| {
            out.gauge("job_phase", "1 for the phase that the job is in", status.phase == phase);
        });
    }
    let stalled = status.is_stalled();
    out.gauge("job_stalled", "1 while the job cannot go on until something is fixed", stalled);
    out.gauge("job_workers", "Worker pods", status.workers);
    out.gauge(
        "job_wanted_workers",
        "The job's spec.workers, or what autoscale has chosen",
        job.wanted_workers,
    );
    for (kind, name, help) in STORE_METRICS {
        out.gauge(name, help, status.store.get(kind).copied().unwrap_or_default());
    }
    out.time("job_start_time_seconds", "When the job last started or resumed", status.start_time.as_ref());
    out.time("job_completion_time_seconds", "When it succeeded or failed", status.completion_time.as_ref());
}

fn batch(out: &mut MetricsWriter, status: &MapReduceJobStatus) {
    for kind in ["map", "reduce"] {
        let stages =
            || status.tasks.parallel().filter(|stage| stage.kind() == kind).map(|stage| &status.tasks[stage]);
        let running = status.leases.iter().filter(|lease| lease.id.task.stage.kind() == kind).count();
        out.with_label("stage", kind.into(), |out| {
            out.gauge("batch_tasks", "Tasks in a stage", stages().map(|tasks| tasks.total).sum::<u32>());
            out.gauge(
                "batch_tasks_done",
                "Tasks that have committed",
                stages().map(|tasks| tasks.done.len()).sum::<u32>(),
            );
            out.gauge(
                "batch_tasks_retrying",
                "Unfinished tasks that have lost an attempt",
                stages().map(|tasks| tasks.retries.len()).sum::<usize>(),
            );
            out.gauge(
                "batch_tasks_reused",
                "Tasks that took the result of an earlier job",
                stages().map(|tasks| tasks.reused.len()).sum::<u32>(),
            );
            out.gauge("batch_leases", "Attempts that workers hold", running);
        });
    }
    for step in &status.tasks.steps {
        let stages = [&step.map, &step.merge, &step.reduce];
        let (total, done) = (stages.map(|tasks| tasks.total), stages.map(|tasks| tasks.done.len()));
        out.with_label("step", step.name.clone(), |out| {
            out.gauge("batch_step_tasks", "Tasks of a pipeline's step", total.iter().sum::<u32>());
            out.gauge("batch_step_tasks_done", "Those that have committed", done.iter().sum::<u32>());
        });
    }
    if let Some(rounds) = &status.tasks.rounds {
        out.gauge("batch_round", "The present round of repeat", rounds.round);
    }
    let dead_letters = status.common.counters.get(slatemill_protocol::batch::DEAD_LETTERS);
    out.gauge("batch_dead_letters", "Records set aside", dead_letters.copied().unwrap_or_default());
}

fn stream(out: &mut MetricsWriter, status: &StreamJobStatus) {
    let total = |name: &str| status.common.counters.get(name).copied().unwrap_or_default();
    let ready = status.common.holding(ConditionType::Ready).is_some();
    let checkpoint = status.checkpoint.as_ref();
    out.gauge("stream_ready", "1 while events flow", ready);
    out.gauge("stream_lag_bytes", "Bytes of source files that no checkpoint covers yet", status.lag_bytes);
    out.gauge("stream_lag_events", "Kafka records that no checkpoint covers yet", status.lag_events);
    out.gauge("stream_lag_seconds", "How far behind the slowest input with a backlog is", status.lag_seconds);
    if let Some(autoscale) = &status.autoscale {
        let is_limited = autoscale.limit.is_some();
        out.gauge("stream_autoscale_limited", "1 while the job is behind and cannot grow", is_limited);
    }
    for (name, step) in &status.steps {
        out.with_label("step", name.clone(), |out| {
            out.gauge("stream_step_state_bytes", "What a step's state takes in the store", step.state_bytes);
            out.gauge("stream_step_timers", "Timers that are set; each open window has one", step.timers);
            out.time("stream_step_watermark_seconds", "How far it may take events", step.watermark.as_ref());
        });
    }
    for (name, flow) in &status.streams {
        out.with_label("stream", name.clone(), |out| {
            out.counter("stream_events", "Events committed on one stream", flow.events);
        });
    }
    out.counter("stream_source_events", "Source events committed", total(EVENTS));
    out.counter("stream_dead_letters", "Events set aside", total(DEAD_LETTERS));
    out.counter(
        "stream_epochs",
        "Epochs begun, after a failure, an edit or a move of shards",
        status.epoch.0,
    );
    out.counter("stream_checkpoints", "Checkpoints committed", checkpoint.map_or(0, |last| last.number));
    out.time(
        "stream_checkpoint_time_seconds",
        "When the last was committed",
        checkpoint.map(|last| &last.time),
    );
}

fn event_time(out: &mut MetricsWriter, status: &StreamJobStatus) {
    out.time("stream_watermark_seconds", "How far event time has come", status.watermark.as_ref());
    if let Some(held) = status.held_events {
        out.gauge("stream_held_events", "Events that wait for the watermark", held);
    }
    if let Some(late) = status.common.counters.get(LATE_EVENTS).copied().or(status.held_events.map(|_| 0)) {
        out.counter("stream_late_events", "Events that came after the watermark", late);
    }
    for input in &status.inputs {
        let holds_back = status.held_back_by.as_ref() == Some(&input.name);
        out.with_label("input", input.name.clone(), |out| {
            out.time("stream_input_watermark_seconds", "How far an input has come", input.watermark.as_ref());
            out.gauge("stream_input_holds_back", "1 for the input that the watermark waits for", holds_back);
        });
    }
}

fn schedule(out: &mut MetricsWriter, CachedSchedule { suspend, status, .. }: &CachedSchedule) {
    let has_failed = status.last_result == Some(Phase::Failed);
    out.gauge("schedule_suspended", "1 while the schedule makes no jobs", *suspend);
    out.gauge("schedule_active_jobs", "Its jobs that have not finished", status.active.len());
    out.gauge("schedule_blocked", "1 while a job that is due cannot be made", !status.message.is_empty());
    out.gauge("schedule_last_failed", "1 if its last job to finish failed", has_failed);
    let times = [
        ("schedule_last_time_seconds", "The last due time that got a job", &status.last_schedule_time),
        ("schedule_last_success_time_seconds", "When a job last succeeded", &status.last_successful_time),
        ("schedule_next_time_seconds", "The next due time", &status.next_schedule_time),
    ];
    times.into_iter().for_each(|(name, help, time)| out.time(name, help, time.as_ref()));
}

/// A registry whose families come into being as they are first written, for one job after another.
#[derive(Default)]
struct MetricsWriter {
    registry: Registry,
    gauges: BTreeMap<&'static str, Family<Labels, Gauge>>,
    counters: BTreeMap<&'static str, Family<Labels, Counter>>,
    labels: Labels,
}

impl MetricsWriter {
    fn with_label(&mut self, name: &'static str, value: String, write: impl FnOnce(&mut Self)) {
        self.labels.push((name, value));
        write(self);
        self.labels.pop();
    }

    fn gauge(&mut self, name: &'static str, help: &str, value: impl TryInto<i64>) {
        let family = self.gauges.entry(name).or_insert_with(|| registered(&mut self.registry, name, help));
        family.get_or_create(&self.labels).set(value.try_into().unwrap_or(i64::MAX));
    }

    fn counter(&mut self, name: &'static str, help: &str, value: impl TryInto<u64>) {
        let family = self.counters.entry(name).or_insert_with(|| registered(&mut self.registry, name, help));
        family.get_or_create(&self.labels).inc_by(value.try_into().unwrap_or_default());
    }

    fn time(&mut self, name: &'static str, help: &str, time: Option<&Time>) {
        if let Some(Time(time)) = time {
            self.gauge(name, help, time.as_second());
        }
    }
}

fn registered<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let family = M::default();
    registry.register(name, help, family.clone());
    family
}
