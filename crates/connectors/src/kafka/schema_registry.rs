//! Fetches schemas by their ids, over the REST API of Confluent's registry. It blocks.

use std::collections::{BTreeSet, HashMap};
use std::error::Error;
use std::time::Duration;

use reqwest::blocking::Client;
use reqwest::{Certificate, StatusCode, Url};
use serde::Deserialize;

use super::avro::AvroSchema;
use super::error::{Result, TopicError, TopicErrorKind};
use super::settings::{CERTIFICATES, REGISTRY_USER};
use super::topic::Topic;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The registry's own code for an id that it does not have, as opposed to a wrong URL's 404.
const UNKNOWN_SCHEMA: u32 = 40403;
/// Records that are not Avro can name any number of ids.
const MOST_SCHEMAS: usize = 4096;

pub struct SchemaRegistry {
    url: String,
    topic: Topic,
    /// Nothing for an id that names no Avro schema.
    schemas: HashMap<i32, Option<AvroSchema>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    schema: Option<String>,
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    references: Vec<Reference>,
    error_code: u32,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

impl SchemaRegistry {
    pub fn new(url: &str, topic: &Topic) -> Self {
        Self { url: url.into(), topic: topic.clone(), schemas: HashMap::new() }
    }

    /// Has [`get`](Self::get) know of an id.
    pub fn load(&mut self, id: i32) -> Result {
        if !self.schemas.contains_key(&id) {
            let schema = self.fetch(id)?;
            if self.schemas.len() == MOST_SCHEMAS {
                self.schemas.clear();
            }
            self.schemas.insert(id, schema);
        }
        Ok(())
    }

    pub fn get(&self, id: i32) -> Option<&AvroSchema> {
        self.schemas.get(&id)?.as_ref()
    }

    fn fetch(&self, id: i32) -> Result<Option<AvroSchema>> {
        let answer = self.ask(&["schemas", "ids", &id.to_string()])?;
        let Some(text) = answer.schema.filter(|_| answer.kind.is_none_or(|kind| kind == "AVRO")) else {
            return Ok(None);
        };
        let mut texts = Vec::new();
        self.add_references(answer.references, &mut BTreeSet::new(), &mut texts)?;
        let schema = AvroSchema::parse(&text, &texts);
        schema.map(Some).map_err(|error| {
            self.error(TopicErrorKind::Invalid, format_args!("its schema {id} cannot be read: {error}"))
        })
    }

    /// Each comes after those that it refers to.
    fn add_references(
        &self,
        references: Vec<Reference>,
        seen: &mut BTreeSet<Reference>,
        texts: &mut Vec<String>,
    ) -> Result {
        for reference in references {
            if seen.insert(reference.clone()) {
                let answer =
                    self.ask(&["subjects", &reference.subject, "versions", &reference.version.to_string()])?;
                self.add_references(answer.references, seen, texts)?;
                texts.extend(answer.schema);
            }
        }
        Ok(())
    }

    /// Schemas are few, so each request has a client of its own, and with it the Secret as it is now.
    fn ask(&self, path: &[&str]) -> Result<Answer> {
        let mut url = Url::parse(&self.url).map_err(|error| self.error(TopicErrorKind::Invalid, error))?;
        url.path_segments_mut().iter_mut().for_each(|segments| _ = segments.pop_if_empty().extend(path));
        let unavailable = |error: reqwest::Error| {
            let cause = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source()).last();
            self.error(TopicErrorKind::Unavailable, cause.unwrap_or(&error))
        };
        let settings = self.topic.settings()?;
        let roots = trusted(settings.get(CERTIFICATES)).map_err(unavailable)?;
        let mut request =
            Client::builder().tls_certs_only(roots).timeout(TIMEOUT).build().map_err(unavailable)?.get(url);
        if let Some((user, password)) = settings.get(REGISTRY_USER).and_then(|both| both.split_once(':')) {
            request = request.basic_auth(user, Some(password));
        }
        let response = request.send().map_err(unavailable)?;
        let (status, answer) = (response.status(), response.json::<Answer>().unwrap_or_default());
        match status {
            _ if answer.schema.is_some() || answer.error_code == UNKNOWN_SCHEMA => Ok(answer),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(self.error(
                TopicErrorKind::Refused,
                format_args!(
                    "it answered {status}; set {REGISTRY_USER} in the configSecret, as USER:PASSWORD"
                ),
            )),
            _ => Err(self.error(
                TopicErrorKind::Unavailable,
                format_args!("it answered {status} with no schema; check its URL"),
            )),
        }
    }

    fn error(&self, kind: TopicErrorKind, cause: impl std::fmt::Display) -> TopicError {
        kind.at(&self.topic.name, format!("the schema registry {}: {cause}", self.url))
    }
}

/// The public authorities, the machine's, and those in `pem`.
fn trusted(pem: Option<&str>) -> reqwest::Result<Vec<Certificate>> {
    let (own, public) =
        (rustls_native_certs::load_native_certs().certs, webpki_root_certs::TLS_SERVER_ROOT_CERTS);
    let known = own.iter().chain(public).filter_map(|der| Certificate::from_der(der).ok());
    Ok(known.chain(Certificate::from_pem_bundle(pem.unwrap_or_default().as_bytes())?).collect())
}
