//! The flags that say where the agent pushes.

use std::env::{self, VarError};
use std::path::PathBuf;

use anyhow::{Result, bail};
use spent_sys::launch::{BASIC_AUTH_VARIABLE, BEARER_TOKEN_VARIABLE};

use crate::agent::push::{self, Client, Credentials, Destination, Labels, Secret};

#[derive(clap::Args)]
#[command(next_help_heading = "Pushing to Pyroscope")]
pub struct PushFlags {
    /// Send each window to the Pyroscope server at this address
    #[arg(long, value_name = "URL")]
    push: Option<String>,
    /// Add this label to every profile; an empty VALUE removes the agent's own label; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = push::label, requires = "push")]
    labels: Vec<(String, String)>,
    /// The tenant ID, for a multi-tenant server
    #[arg(long, value_name = "ID", value_parser = push::tenant, requires = "push")]
    tenant: Option<String>,
    /// A file that holds USER:PASSWORD [default: the value of $SPENT_BASIC_AUTH]
    #[arg(long, value_name = "FILE", requires = "push")]
    basic_auth_file: Option<PathBuf>,
    /// A file that holds a bearer token [default: the value of $SPENT_BEARER_TOKEN]
    #[arg(long, value_name = "FILE", requires = "push", conflicts_with = "basic_auth_file")]
    bearer_token_file: Option<PathBuf>,
    /// Trust the certificate authorities in this PEM file, instead of the system's
    #[arg(long, value_name = "FILE", requires = "push")]
    ca_file: Option<PathBuf>,
}

fn variable(name: &str) -> Result<Option<Secret>> {
    match env::var(name) {
        // That error would show the value.
        Err(VarError::NotUnicode(_)) => bail!("{name} is not UTF-8"),
        value => Ok(value.ok().filter(|value| !value.is_empty()).map(Secret::Value)),
    }
}

impl PushFlags {
    pub fn destination(self) -> Result<Option<Destination>> {
        let Some(url) = self.push else { return Ok(None) };
        let credentials = match (self.basic_auth_file, self.bearer_token_file) {
            (Some(file), _) => Some(Credentials::Basic(Secret::File(file))),
            (_, Some(file)) => Some(Credentials::Bearer(Secret::File(file))),
            _ => match (variable(BASIC_AUTH_VARIABLE)?, variable(BEARER_TOKEN_VARIABLE)?) {
                (Some(_), Some(_)) => {
                    bail!("both {BASIC_AUTH_VARIABLE} and {BEARER_TOKEN_VARIABLE} are set; unset one")
                }
                (basic, bearer) => basic.map(Credentials::Basic).or(bearer.map(Credentials::Bearer)),
            },
        };
        let client = Client::new(&url, self.tenant, credentials, self.ca_file.as_deref())?;
        Ok(Some(Destination { client, labels: Labels::new(self.labels)? }))
    }
}
