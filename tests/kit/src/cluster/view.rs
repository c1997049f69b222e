use std::ops::RangeInclusive;

use crate::Redis;

/// What one node believes about the cluster, in the order of ports.
#[derive(PartialEq)]
pub(super) struct View(pub(super) Vec<Member>);

#[derive(PartialEq)]
pub(super) struct Member {
    pub(super) id: String,
    pub(super) port: u16,
    pub(super) primary_id: Option<String>,
    /// Neither suspected of failure nor still being introduced.
    pub(super) is_trusted: bool,
    pub(super) slots: Vec<RangeInclusive<u16>>,
}

impl View {
    pub(super) fn of(node: &Redis) -> Self {
        let mut members: Vec<_> =
            node.query::<String>(("CLUSTER", "NODES")).lines().map(Member::parse).collect();
        members.sort_by_key(|member| member.port);
        Self(members)
    }

    pub(super) fn owner(&self, slot: u16) -> &Member {
        let owns = |member: &&Member| member.slots.iter().any(|range| range.contains(&slot));
        self.0.iter().find(owns).expect("every slot has an owner")
    }

    pub(super) fn replica_of(&self, port: u16) -> Option<&Member> {
        let primary = self.0.iter().find(|member| member.port == port)?;
        self.0.iter().find(|member| member.primary_id.as_ref() == Some(&primary.id))
    }
}

impl Member {
    /// A line reads `id host:port@bus flags primary ping pong epoch link slots…`.
    fn parse(line: &str) -> Self {
        let fields: Vec<_> = line.split(' ').collect();
        let number = |text: &str| text.parse::<u16>().unwrap_or_else(|_| panic!("cannot read `{line}`"));
        // Brackets mark a slot that is on the move.
        let slots = fields[8..].iter().filter(|range| !range.starts_with('[')).map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            number(first)..=number(last)
        });
        Self {
            id: fields[0].into(),
            port: number(fields[1].split([':', '@']).nth(1).unwrap_or_default()),
            primary_id: (fields[3] != "-").then(|| fields[3].into()),
            is_trusted: !fields[2].contains("fail") && !fields[2].contains("handshake"),
            slots: slots.collect(),
        }
    }
}
