//! Maps resource URIs to servers, by what their catalogs list.

use foldhash::HashMap;

use crate::catalog::Catalog;
use crate::config::ServerName;

pub struct UriTable {
    listed_uris: HashMap<String, ServerName>,
    /// The text before each template's first variable, longest first.
    template_prefixes: Vec<(String, ServerName)>,
}

impl UriTable {
    /// If two of `catalogs` list the same URI, the first keeps it.
    pub fn new<'a>(catalogs: impl Iterator<Item = (&'a ServerName, &'a Catalog)>) -> Self {
        let (mut listed_uris, mut template_prefixes) = (HashMap::default(), Vec::new());
        for (server, catalog) in catalogs {
            for uri in catalog.resources.iter().filter_map(|resource| resource.get_str("uri")) {
                listed_uris.entry(uri.into()).or_insert_with(|| server.clone());
            }
            for template in catalog.templates.iter().filter_map(|template| template.get_str("uriTemplate")) {
                let prefix = template.split('{').next().unwrap_or_default();
                template_prefixes.push((prefix.to_owned(), server.clone()));
            }
        }
        template_prefixes.sort_by_key(|(prefix, _)| std::cmp::Reverse(prefix.len()));
        Self { listed_uris, template_prefixes }
    }

    pub fn find_server(&self, uri: &str) -> Option<&ServerName> {
        self.find_listing_server(uri).or_else(|| self.find_template_server(uri))
    }

    pub fn find_listing_server(&self, uri: &str) -> Option<&ServerName> {
        self.listed_uris.get(uri)
    }

    /// The server with the longest template that matches `uri`.
    pub fn find_template_server(&self, uri: &str) -> Option<&ServerName> {
        self.template_prefixes.iter().find(|(prefix, _)| uri.starts_with(prefix)).map(|(_, server)| server)
    }

    /// Whether `server` has a URI or template that starts with `scheme`, which includes its colon.
    pub fn uses_scheme(&self, server: &ServerName, scheme: &str) -> bool {
        let templates = self.template_prefixes.iter().map(|(prefix, owner)| (prefix, owner));
        self.listed_uris
            .iter()
            .chain(templates)
            .any(|(uri, owner)| owner == server && uri.starts_with(scheme))
    }
}
