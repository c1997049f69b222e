use std::collections::BTreeSet;

/// Each case is a body, and what it uses of `self`, `user` and `type`.
#[track_caller]
fn check(cases: &[(&str, &str)]) {
    for (body, expected) in cases {
        let places = super::in_block(&syn::parse_str(&format!("{{ {body} }}")).unwrap());
        let of_arguments = places.iter().filter(|place| ["self", "user", "type"].contains(&place.variable()));
        let found: BTreeSet<_> = of_arguments.map(ToString::to_string).collect();
        assert_eq!(Vec::from_iter(found).join(" "), *expected, "{body}");
    }
}

#[test]
fn fields_are_told_from_methods_and_from_other_names() {
    check(&[
        ("self.db.get(user.org.id).await", "self.db user.org.id"),
        ("(*self).0.1 + (&user).id()", "self.0.1 user"),
        ("Row { user, ..r#type }", "type user"),
        ("(self.fetch)(user.r#type)", "self.fetch user.type"),
        ("self::user(row.user, user::ALL, Row { user: 1 }, \"{user}\")", ""),
        ("fn helper(user: User) { user.name }", ""),
        ("let _ = user;", "user"),
    ]);
}

#[test]
fn patterns_and_aliases_name_fields() {
    check(&[
        ("let Self { db, tenant: t, cache: _, .. } = self;", "self.db self.tenant"),
        ("let (_, second, ..) = &user;", "user.1"),
        ("let (.., last) = user;", "user"),
        ("match user { User { admin: true, .. } if self.open => {} _ => {} }", "self.open user user.admin"),
        ("let Kind::Admin { .. } = user else { return self.none };", "self.none user"),
        ("let this = Arc::clone(&self); spawn(async move { this.tenant })", "self self.tenant"),
        ("let org = user.org.clone(); org.region", "user.org user.org.region"),
    ]);
}

#[test]
fn a_shadow_hides_an_argument_only_in_its_scope() {
    check(&[
        ("let user = load(user.id); user.name", "user.id"),
        ("{ let user = 1; user.a; } user.b", "user.b"),
        ("all.map(|user| user.a); user.b", "user.b"),
        ("for user in user.friends { user.a; } user.b", "user.b user.friends"),
        ("if let Some(user) = find() && user.a { user.b } else { user.c }", "user.c"),
        ("while let [user] = next() { user.a; } user.b", "user.b"),
        ("match find() { Some(user) => user.a, None => user.b }", "user.b"),
        ("let Some(user) = find() else { return user.a }; user.b", "user.a"),
        ("#[cfg(test)] let user = guest(); user.name", "user.name"),
    ]);
}

#[test]
fn macros_and_their_format_strings_are_read() {
    check(&[
        (r#"format!("{user:?} {{self}} {:>0type$}")"#, "type user"),
        (r#"format!("{:.user$} {users} {:type}")"#, "user"),
        (r#"cache_key!("{self.tenant}:{keys::trim(user.name):hash}")"#, "self.tenant user.name"),
        (r#"cache_key!("{user.name.trim().len()}:{r#type}")"#, "type user.name"),
        (r#"json!({ "a": self.a.len(), "b": row.user, "c": 0..r#type })"#, "self.a type"),
        ("info!(%user.id, ?self.0.1, self::LEVEL, user.load::<u8>().await)", "self.0.1 user user.id"),
        ("vec![all.map(|user| user.name)]", ""),
        ("select! { () = self.stop => { let user = 1; user.a } }", "self.stop"),
        ("matches!(user, User { admin: true, .. } if self.open)", "self.open user user.admin"),
        ("macro_rules! tenant { () => { self.tenant } }", "self.tenant"),
    ]);
}

#[test]
fn what_other_attributes_add_is_no_use() {
    check(&[
        ("let __self = self; let user = user;", ""),
        ("let __self = self; let mut user = user; __self.db.get(user.id)", "self.db user.id"),
        ("let __tracing_attr_span = span!(user = debug(&user)); self.db", "self.db"),
    ]);
}
