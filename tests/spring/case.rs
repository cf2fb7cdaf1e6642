//! Generates one application's files, variables and chosen profile.
//!
//! It leaves out what docs/configuration.md lists as different from Spring, and the forms that
//! Spring Boot 3 refuses and we still read, such as `spring.profiles` as a guard.

use std::fs;
use std::path::{Path, PathBuf};

/// Compared, besides the order of the documents.
pub const KEYS: [&str; 4] = [
    "rocketmq.producer.namespace",
    "rocketmq.producer.max-attempts",
    "rocketmq.producer.tls.server-name",
    "rocketmq.custom.text",
];
const PROFILES: [&str; 6] = ["dev", "prod", "eu", "live-mq", "v1.2", "default"];
const EXTENSIONS: [&str; 3] = ["yml", "yaml", "properties"];
const PLATFORMS: [&str; 5] = ["kubernetes", "KUBERNETES", "heroku", "cloud_foundry", "none"];
/// Besides the main file. Each is its stem and its extension.
const IMPORTED: [(&str, &str); 6] = [
    ("mq", ".yml"),
    ("common", ".properties"),
    ("sub/inner", ".yaml"),
    ("extra/application", ".yml"),
    ("extra/application", ".properties"),
    ("settings", ""),
];
const HOST_SPELLINGS: [&str; 4] =
    ["app.proxy-host", "app.proxyHost", "app.proxy_host", "app.proxyhost"];
const PLACEHOLDERS: [&str; 8] = [
    "${app.proxy-host:unset}",
    "${app.proxyHost:unset}",
    "${app.proxy_host:unset}",
    "${spring.profiles.active:unset}",
    "${zone:unset}",
    "${app.${ZONE:eu}.host:${app.proxy-host:unset}}",
    "${rocketmq.producer.namespace:unset}",
    "${STAGE:unset}",
];

pub struct Case {
    pub main_file: PathBuf,
    pub profile: Option<String>,
    pub variables: Vec<(String, String)>,
    /// Every file, for the message of a failure.
    pub listing: String,
}

/// A key and its value, or the items of its list.
type Pair = (String, Vec<String>);

struct Generator<'a> {
    state: u64,
    folder: &'a Path,
    documents: usize,
    listing: String,
}

impl Case {
    pub fn generate(folder: &Path, seed: u64) -> Self {
        let mut generator = Generator { state: seed, folder, documents: 0, listing: String::new() };
        let extension = generator.pick(&EXTENSIONS);
        generator.file(&format!("application.{extension}"), true);
        for profile in PROFILES {
            for extension in EXTENSIONS {
                if generator.percent(15) {
                    generator.file(&format!("application-{profile}.{extension}"), false);
                }
            }
        }
        for (stem, extension) in IMPORTED {
            generator.file(&format!("{stem}{extension}"), false);
            for profile in PROFILES {
                if generator.percent(20) {
                    generator.file(&format!("{stem}-{profile}{extension}"), false);
                }
            }
        }
        let profile = generator.percent(25).then(|| generator.profiles().join(","));
        let argument = profile.iter().map(|profile| format!("spring.profiles.active={profile}\n"));
        generator.write("arguments", &argument.collect::<String>());
        let variables = generator.variables();
        let lines = variables.iter().map(|(name, value)| format!("{name}={value}\n"));
        generator.write("variables", &lines.collect::<String>());
        let main_file = folder.join(format!("application.{extension}"));
        Self { main_file, profile, variables, listing: generator.listing }
    }
}

impl Generator<'_> {
    /// SplitMix64, so that a seed means the same with any version of any crate.
    fn below(&mut self, limit: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((z ^ (z >> 31)) % limit as u64) as usize
    }

    fn percent(&mut self, chance: usize) -> bool {
        self.below(100) < chance
    }

    fn pick(&mut self, all: &[&'static str]) -> &'static str {
        all[self.below(all.len())]
    }

    fn several(&mut self, most: usize, one: impl Fn(&mut Self) -> String) -> Vec<String> {
        (0..=self.below(most)).map(|_| one(self)).collect()
    }

    fn profiles(&mut self) -> Vec<String> {
        self.several(3, |this| this.pick(&PROFILES).to_owned())
    }

    fn expression(&mut self, depth: usize) -> String {
        match self.below(if depth == 0 { 3 } else { 6 }) {
            0 | 1 => self.pick(&PROFILES).to_owned(),
            2 => format!("!{}", self.pick(&PROFILES)),
            _ => {
                let (not, operator) = (self.pick(&["", "", "!"]), self.pick(&[" & ", "|"]));
                let terms = [(); 2].map(|()| self.expression(depth - 1));
                format!("{not}({})", terms.join(operator))
            }
        }
    }

    /// As it is written in the file `importer`.
    fn import(&mut self, importer: &str) -> String {
        let up = if importer.contains('/') { "../" } else { "" };
        let absolute = format!("file:{}/", self.folder.display());
        let start = [up, up, &absolute, "classpath:", "classpath:/"][self.below(5)];
        let name = match self.below(100) {
            0 => return "gone.yml".to_owned(),
            1..8 => return "optional:gone.yml".to_owned(),
            8..14 => return format!("optional:{start}mq-${{STAGE:dev}}.yml"),
            14..22 => return format!("{start}mq.yml;{start}common.properties"),
            22..32 => "extra/",
            32..42 => "settings[.yaml]",
            _ => self.pick(&["mq.yml", "common.properties", "sub/inner.yaml"]),
        };
        format!("{}{start}{name}", self.pick(&["", "optional:"]))
    }

    fn document(&mut self, file: &str, is_main: bool, is_guarded: bool) -> Vec<Pair> {
        self.documents += 1;
        let number = self.documents;
        let mut pairs = vec![("rocketmq.custom.document".to_owned(), vec![format!("d{number}")])];
        let mut add =
            |this: &mut Self, chance, key: &str, value: &dyn Fn(&mut Self) -> Vec<String>| {
                if this.percent(chance) {
                    pairs.push((key.to_owned(), value(this)));
                }
            };
        if is_guarded {
            let key = self.pick(&["on-profile", "onProfile"]);
            let expressions = |this: &mut Self| this.several(2, |this| this.expression(2));
            add(self, 80, &format!("spring.config.activate.{key}"), &expressions);
            let platform = |this: &mut Self| vec![this.pick(&PLATFORMS).to_owned()];
            add(self, 25, "spring.config.activate.on-cloud-platform", &platform);
        } else if is_main || file == "common.properties" {
            let active = |this: &mut Self| match this.percent(25) {
                true => vec![this.pick(&["${STAGE:dev}", "${app.stage:eu},prod", ""]).to_owned()],
                false => this.profiles(),
            };
            add(self, 50, "spring.profiles.active", &active);
            add(self, 20, "spring.profiles.include", &Self::profiles);
            add(self, 15, "spring.profiles.default", &Self::profiles);
            for profile in PROFILES {
                add(self, 12, &format!("spring.profiles.group.{profile}"), &Self::profiles);
            }
            add(self, 20, "app.stage", &|this| vec![this.pick(&PROFILES).to_owned()]);
            add(self, 8, "spring.main.cloud-platform", &|this| vec![this.pick(&PLATFORMS).into()]);
        }
        let imports = |this: &mut Self| this.several(2, |this| this.import(file));
        add(self, if is_main { 50 } else { 15 }, "spring.config.import", &imports);
        let host = self.pick(&HOST_SPELLINGS);
        add(self, 25, host, &|_| vec![format!("host{number}")]);
        add(self, 10, "app.eu.host", &|_| vec![format!("eu{number}")]);
        add(self, 30, KEYS[0], &|_| vec![format!("n{number}")]);
        let attempts = self.pick(&["max-attempts", "maxAttempts", "max_attempts"]);
        add(self, 30, &format!("rocketmq.producer.{attempts}"), &|_| {
            vec![(number % 99 + 1).to_string()]
        });
        add(self, 30, KEYS[2], &|_| vec![format!("s{number}-${{app.proxy-host:unset}}")]);
        add(self, 50, KEYS[3], &|this| vec![format!("t{number}-{}", this.pick(&PLACEHOLDERS))]);
        pairs
    }

    fn file(&mut self, name: &str, is_main: bool) {
        let is_yaml = !name.ends_with(".properties");
        let mut documents = Vec::new();
        for position in 0..=self.below(if is_main { 4 } else { 2 }) {
            let is_guarded = self.percent(if position == 0 { 10 } else { 75 });
            let pairs = self.document(name, is_main, is_guarded);
            documents.push(String::from_iter(pairs.iter().map(|pair| self.line(pair, is_yaml))));
        }
        self.write(name, &documents.join(if is_yaml { "---\n" } else { "#---\n" }));
    }

    fn line(&mut self, (key, items): &Pair, is_yaml: bool) -> String {
        let as_list = items.len() > 1 && self.percent(50);
        let joined = items.join(self.pick(&[",", ", "]));
        match (is_yaml, as_list) {
            (true, true) => format!("{key}:\n- '{}'\n", items.join("'\n- '")),
            (true, false) => format!("{key}: '{joined}'\n"),
            (false, true) => (items.iter().enumerate())
                .map(|(index, item)| format!("{key}[{index}]={item}\n"))
                .collect(),
            (false, false) => format!("{key}={joined}\n"),
        }
    }

    fn variables(&mut self) -> Vec<(String, String)> {
        let mut variables = Vec::new();
        for (chance, names) in [
            (
                25,
                &["SPRING_PROFILES_ACTIVE", "spring.profiles.active", "spring_profiles_active"][..],
            ),
            (10, &["SPRING_PROFILES_INCLUDE", "SPRING_PROFILES_INCLUDE_0"]),
            (5, &["SPRING_PROFILES_DEFAULT"]),
            (8, &["SPRING_PROFILES_GROUP_PROD"]),
        ] {
            if self.percent(chance) {
                let name = self.pick(names);
                let profiles = self.profiles();
                let count = if name.ends_with("_0") { 1 } else { profiles.len() };
                variables.push((name.to_owned(), profiles[..count].join(",")));
            }
        }
        for (chance, names, values) in [
            (25, &["STAGE"][..], &PROFILES[..]),
            (10, &["APP_STAGE"], &PROFILES),
            (20, &["ZONE"], &["eu", "us"]),
            (20, &["APP_PROXYHOST", "APP_PROXY_HOST", "app.proxy-host"], &["from-variable"]),
            (10, &["ROCKETMQ_PRODUCER_NAMESPACE", "rocketmq_producer_namespace"], &["upper"]),
            (10, &["rocketmq.producer.namespace"], &["dotted"]),
            (10, &["ROCKETMQ_PRODUCER_MAXATTEMPTS", "rocketmq.producer.maxAttempts"], &["100"]),
            (50, &["KUBERNETES_SERVICE_HOST"], &["127.0.0.1"]),
            (70, &["KUBERNETES_SERVICE_PORT"], &["443"]),
            (15, &["DYNO", "VCAP_SERVICES", "NOMAD_ALLOC_ID"], &["1"]),
            (5, &["SPRING_MAIN_CLOUDPLATFORM", "SPRING_MAIN_CLOUD_PLATFORM"], &PLATFORMS),
        ] {
            if self.percent(chance) {
                variables.push((self.pick(names).to_owned(), self.pick(values).to_owned()));
            }
        }
        variables
    }

    fn write(&mut self, name: &str, content: &str) {
        let path = self.folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self.listing += &format!("== {name}\n{content}");
    }
}
