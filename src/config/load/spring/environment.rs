//! What Spring Boot makes of environment variables.

use crate::config::load::sources::{Variables, spring_variable};
use crate::config::spelling::letters;

pub(super) const PLATFORMS: [&str; 7] =
    ["none", "cloud-foundry", "heroku", "sap", "nomad", "kubernetes", "azure-app-service"];

/// Spring takes values from these, but this loader does not, so it warns if one is set.
const UNFOLLOWED: [&str; 5] = [
    "spring.application.json",
    "spring.config.location",
    "spring.config.additional-location",
    "spring.config.import",
    "spring.config.name",
];
const JVM_OPTIONS: [&str; 3] = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "JAVA_OPTS"];

/// The cloud platform that `spring.main.cloud-platform` names, or else that the variables show.
pub(super) fn platform(variables: &Variables, named: Option<&str>) -> &'static str {
    let has = |name: &str| variables.contains_key(name);
    let is_service = |name: &String| {
        name.strip_suffix("_SERVICE_HOST").is_some_and(|name| has(&format!("{name}_SERVICE_PORT")))
    };
    let azure = ["SITE_NAME", "INSTANCE_ID", "RESOURCE_GROUP", "SKU"];
    let detected = [
        false,
        has("VCAP_APPLICATION") || has("VCAP_SERVICES"),
        has("DYNO"),
        has("HC_LANDSCAPE"),
        has("NOMAD_ALLOC_ID"),
        variables.keys().any(is_service),
        azure.iter().all(|name| has(&format!("WEBSITE_{name}"))),
    ];
    let shown = || PLATFORMS.into_iter().zip(detected).find_map(|(name, is)| is.then_some(name));
    named.and_then(platform_named).or_else(shown).unwrap_or("none")
}

pub(super) fn platform_named(name: &str) -> Option<&'static str> {
    PLATFORMS.into_iter().find(|platform| letters(platform) == letters(name.trim()))
}

/// The names of the variables that could change a value in Spring, and do not here.
pub(super) fn unfollowed(variables: &Variables) -> impl Iterator<Item = &String> {
    let set = (UNFOLLOWED.iter().filter_map(|key| spring_variable(variables, key)))
        .filter(|(_, value)| !value.trim().is_empty());
    let options = (JVM_OPTIONS.iter().filter_map(|name| variables.get_key_value(*name)))
        .filter(|(_, value)| value.contains("-Dspring.") || value.contains("-Drocketmq."));
    set.chain(options).map(|(name, _)| name)
}
