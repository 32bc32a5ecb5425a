//! Finds the line of the program at which one kind of cost mostly arises, from few walks of the stack.

use call_site::Site;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A walk takes a few microseconds. The cost between two of them starts at the first of these, and doubles up to the second.
const NS_PER_WALK: [u64; 2] = [50_000, 1_000_000];
/// Some costs are known only after their call, so a walk may be in vain. It is then tried again, this often.
const MOST_TRIES: u8 = 4;

#[derive(Clone, Default)]
pub struct Sampler {
    ns: u64,
    /// What the cost was when a walk was last due, and when one last found a site.
    ns_when_due: u64,
    ns_when_placed: u64,
    tries: u8,
    ns_by_site: BTreeMap<Arc<Site>, u64>,
}

impl Sampler {
    #[inline]
    pub fn charge(&mut self, ns: u64) {
        self.ns += ns;
        if self.ns - self.ns_when_due >= self.ns_when_due.clamp(NS_PER_WALK[0], NS_PER_WALK[1]) {
            self.ns_when_due = self.ns;
            self.tries = MOST_TRIES;
        }
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.tries != 0
    }

    /// Whether to walk the stack for a call that may turn out to have the cost.
    #[inline]
    pub fn takes_try(&mut self) -> bool {
        self.tries.checked_sub(1).map(|left| self.tries = left).is_some()
    }

    /// The site stands for all of the cost since the last one.
    pub fn place(&mut self, site: Arc<Site>) {
        *self.ns_by_site.entry(site).or_default() += self.ns - self.ns_when_placed;
        self.ns_when_placed = self.ns;
        self.tries = 0;
    }

    /// Adds the sites of another window.
    pub fn absorb(&mut self, other: &Self) {
        for (site, ns) in &other.ns_by_site {
            *self.ns_by_site.entry(site.clone()).or_default() += ns;
        }
    }

    pub fn costliest(&self) -> Option<String> {
        self.ns_by_site.iter().max_by_key(|&(_, ns)| ns).map(|(site, _)| site.short())
    }
}

#[test]
fn few_walks_find_the_costliest_site() {
    let site = |line| Arc::new(Site { file: "a.c".into(), line: Some(line), ..Site::default() });
    let (mut sampler, mut walks) = (Sampler::default(), 0);
    for call in 0..100_000 {
        let (line, ns) = if call % 10 == 0 { (1, 9_001) } else { (2, 100) };
        sampler.charge(ns);
        if sampler.is_due() {
            sampler.place(site(line));
            walks += 1;
        }
    }
    assert_eq!(sampler.costliest().as_deref(), Some("a.c:1"));
    assert!(walks < 110, "{walks}");
}
