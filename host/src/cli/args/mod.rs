//! Flags and arguments that several commands share.

pub mod events;
pub mod loading;
pub mod lookup;
pub mod object_name;
pub mod rule_sources;
pub mod state_location;

pub fn dns_label(name: &str) -> Result<String, &'static str> {
    if !crate::model::names::is_dns_label(name) {
        return Err("use up to 63 lower-case letters, digits and `-`, with a letter or digit at each end");
    }
    Ok(name.to_owned())
}
