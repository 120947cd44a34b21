//! How `plan` and `status` print.

use std::io::{self, IsTerminal};

use anyhow::Result;
use serde::Serialize;

use super::process::print;
use crate::check::inert;
use crate::terminal::Page;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
}

impl Output {
    pub fn print(self, value: &impl Serialize, write: impl FnOnce(&mut Page)) -> Result<()> {
        match self {
            Output::Json => print(&(inert::json(&serde_json::to_string_pretty(value)?) + "\n")),
            Output::Text => {
                let mut page = Page::new(wants_colour());
                write(&mut page);
                print(&page.finish())
            }
        }
    }
}

pub fn wants_colour() -> bool {
    io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
