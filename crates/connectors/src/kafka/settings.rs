//! What a `configSecret` adds to a client's configuration. No error made here shows a value.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use rdkafka::ClientConfig;

/// The names that `kubectl create secret tls` and cert-manager use.
const ALIASES: [(&str, &str); 5] = [
    ("ca.crt", "ssl.ca.pem"),
    ("tls.crt", "ssl.certificate.pem"),
    ("tls.key", "ssl.key.pem"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("compression.codec", "compression.type"),
];
/// What cert-manager can add to a Secret: the same certificates again, in the forms that other programs read.
const OTHER_FORMS: [&str; 6] =
    ["key.der", "keystore.jks", "keystore.p12", "tls-combined.pem", "truststore.jks", "truststore.p12"];
/// The one key that is not librdkafka's.
pub const REGISTRY_USER: &str = "basic.auth.user.info";
pub const CERTIFICATES: &str = "ssl.ca.pem";
const CREDENTIALS: [&str; 5] =
    [REGISTRY_USER, "ssl.key.pem", "ssl.key.password", "sasl.password", "sasl.username"];
/// Only listed properties are taken, because most others could break a guarantee or a bound on memory.
const CONNECTION: [&str; 11] = [
    "broker.address.family",
    "client.id",
    "client.rack",
    "enable.ssl.certificate.verification",
    "sasl.mechanism",
    "security.protocol",
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.pem",
    "ssl.cipher.suites",
    "ssl.endpoint.identification.algorithm",
];
const PRODUCING: [&str; 6] = [
    "batch.size",
    "compression.level",
    "compression.type",
    "linger.ms",
    "message.max.bytes",
    "message.timeout.ms",
];
const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClientRole {
    Consumer,
    Producer,
}

/// librdkafka properties. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, Default)]
pub struct ClientSettings(BTreeMap<String, String>);

impl ClientSettings {
    /// Reads a mounted Secret: a file for each key. An error is what follows the Secret's name in a sentence.
    pub fn read(folder: &Path) -> Result<Self, String> {
        let unreadable = |error: io::Error| format!("cannot be read from {}: {error}", folder.display());
        let mut settings = BTreeMap::new();
        for entry in fs::read_dir(folder).map_err(unreadable)? {
            let name = entry.map_err(unreadable)?.file_name().to_string_lossy().into_owned();
            // The kubelet keeps its own links beside the keys.
            if name.starts_with('.') || OTHER_FORMS.contains(&name.as_str()) {
                continue;
            }
            let key = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(&*name, |(_, key)| key);
            if ![&CREDENTIALS[..], &CONNECTION, &PRODUCING].concat().contains(&key) {
                return Err(format!(
                    "has the key {name:?}, which is not a setting that a job may change; each key is one \
                     property, such as security.protocol, sasl.password or ca.crt"
                ));
            }
            let value = fs::read_to_string(folder.join(&name))
                .map_err(|error| format!("has the key {name:?}, which cannot be read as text: {error}"))?;
            let value = value.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
            // An issuer that does not know its CA leaves this empty.
            if !(key == "ssl.ca.pem" && value.is_empty()) {
                settings.insert(key.to_owned(), value.to_owned());
            }
        }
        let mut settings = Self(settings);
        if settings.uses("ssl") {
            let protocol = if settings.uses("sasl") { "SASL_SSL" } else { "SSL" };
            settings.0.entry("security.protocol".into()).or_insert(protocol.into());
        }
        settings.check().map(|()| settings)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    fn uses(&self, layer: &str) -> bool {
        self.0.keys().any(|key| key.starts_with(layer))
    }

    /// Refuses what librdkafka would ignore, connecting with less protection than was meant.
    fn check(&self) -> Result<(), String> {
        if self.0.is_empty() {
            return Err("is missing or empty; create it in the job's namespace".into());
        }
        let protocol = self.0.get("security.protocol").map_or(String::new(), |name| name.to_lowercase());
        for (layer, protocols) in [("ssl", "SSL or SASL_SSL"), ("sasl", "SASL_SSL or SASL_PLAINTEXT")] {
            if !protocol.contains(layer) && self.uses(layer) {
                return Err(format!("has {layer} settings, so its security.protocol must be {protocols}"));
            }
        }
        if self.0.get("message.timeout.ms").is_some_and(|time| time.trim().parse() == Ok(0)) {
            return Err(
                "has a message.timeout.ms of 0, with which a sink would wait for ever in silence".into()
            );
        }
        let mechanism = self.0.get("sasl.mechanism");
        if protocol.contains("sasl") && mechanism.is_none_or(|name| !MECHANISMS.contains(&name.as_str())) {
            return Err(format!("needs a sasl.mechanism of {}", MECHANISMS.join(", ")));
        }
        Ok(())
    }

    pub fn apply(&self, role: ClientRole, config: &mut ClientConfig) {
        // A static OpenSSL knows only where the machine that built it keeps its certificates.
        if !self.0.contains_key("ssl.ca.pem") {
            config.set("ssl.ca.location", "probe");
        }
        for (key, value) in &self.0 {
            if key != REGISTRY_USER && (role == ClientRole::Producer || !PRODUCING.contains(&key.as_str())) {
                config.set(key, value);
            }
        }
    }

    /// For text that comes from librdkafka or from a broker, which may repeat what it was sent.
    pub fn redact(&self, text: &str) -> String {
        let credentials = CREDENTIALS.iter().filter_map(|key| self.0.get(*key));
        credentials
            .filter(|value| !value.is_empty())
            .fold(text.into(), |text, value| text.replace(value, "***"))
    }
}
