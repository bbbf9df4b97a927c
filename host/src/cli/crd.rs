//! `kreflex crd`

use super::{CommandResult, Exit};
use crate::authoring::crd;
use crate::rule::yaml;
use crate::util::output;

pub fn run() -> CommandResult {
    output::print(yaml::manifest(&crd::definition())?.trim_end());
    Ok(Exit::Success)
}
