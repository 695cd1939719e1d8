use minijinja::{Environment, Error, UndefinedBehavior, Value, context};

use super::{
    environment::{add_template, environment},
    operands::rewrite,
    values::value,
};

const STORED: &str = r#"{"image":1.10,"backoff":1.1,"commit":12345e7,"tls":true,"off":null,"zero":0.00,"two":2e0,
    "minus":-0,"all":[2.50,10,1.10,1.1,1e0],"mixed":{"b":2.50,"a":3,"c":[false,null]},
    "hosts":[{"id":"a","v":1.20},{"id":"b","v":1.10},{"id":"c","v":1.20},{"id":"d","v":2}]}"#;

fn render_with(source: &str, json: &str) -> Result<String, Error> {
    let mut environment = environment()?;
    add_template(&mut environment, "t", source)?;
    environment
        .get_template("t")?
        .render(context! { v => value(&json.parse().unwrap()) })
}

#[track_caller]
fn assert_renders(cases: &[(&str, &str)]) {
    for (source, expected) in cases {
        let rendered = render_with(source, STORED).map_err(|error| error.to_string());
        assert_eq!(
            rendered.as_deref(),
            Ok(*expected),
            "{source} became {}",
            rewrite(source)
        );
    }
}

#[test]
fn whatever_makes_text_keeps_the_spelling() {
    assert_renders(&[
        (
            r#"{{ v.image }} {{ "g" ~ v.commit }} {{ "tls=" ~ v.tls }}"#,
            "1.10 g12345e7 tls=true",
        ),
        (
            "{{ v.backoff ~ v.image ~ v.off ~ v.minus ~ true ~ (1 > 2) }}",
            "1.11.10null-0truefalse",
        ),
        (
            "{{ v.image|string }} {{ v.commit|upper }} {{ v.tls|trim }} {{ v.off|e }}",
            "1.10 12345E7 true null",
        ),
        (
            "{{ v.image|replace('.', '_') }} {{ 'x'|replace('x', v.tls) }} {{ v.image|split('.')|last }}",
            "1_10 true 10",
        ),
        (
            "{{ v.off|title }} {{ v.tls|safe }} {{ v.tls|indent(1, true) }} {{ v.tls|pprint }}",
            "Null true  true true",
        ),
        (
            "{{ '%s %5s %.3f %d%%'|format(v.image, v.tls, v.image, v.tls) }}",
            "1.10  true 1.100 1%",
        ),
        (
            "{{ '%(image)s %(image).1f'|format(v) }} {{ '%(a)s'|format(a=v.tls) }}",
            "1.10 1.1 true",
        ),
        (
            "{{ v.mixed }} {{ '' ~ v.mixed.c }}",
            "{'b': 2.50, 'a': 3, 'c': [false, null]} [false, null]",
        ),
        (
            "{{ v.all|join(',') }} {{ (v.all[:1] + [v.image])|tojson }}",
            "2.50,10,1.10,1.1,1e0 [2.50,1.10]",
        ),
        (
            "{{ v.mixed.c|map('string')|join }} {{ v.nope|default(v.image) }} {{ 0 or v.image }}",
            "falsenull 1.10 1.10",
        ),
        (
            "{% macro m(x=v.image) %}{{ x ~ v.tls }}{% endmacro %}{% set s %}{{ m() }}{% endset %}{{ s }}",
            "1.10true",
        ),
        (
            "{{ v.image is endingwith '10' }} {{ {v.image: 1}|tojson }}",
            "true {\"1.10\":1}",
        ),
    ]);
}

#[test]
fn a_spelled_number_is_still_a_number() {
    assert_renders(&[
        (
            "{{ v.image + 1 }} {{ -v.image }} {{ v.two ** 3 }} {{ v.image * 1 }}",
            "2.1 -1.1 8.0 1.1",
        ),
        (
            "{{ v.image ~ v.two * v.two ~ v.image }} {{ v.image ~ '' == '1.10' }}",
            "1.104.01.10 true",
        ),
        (
            "{{ v.image == v.backoff }} {{ 1 < v.image < v.two }} {{ [v.image] == [1.1] }}",
            "true true true",
        ),
        (
            "{{ 2.5 in v.all }} {{ v.image not in [1.1] }} {{ 'a' in v.mixed }}",
            "true false true",
        ),
        (
            "{{ 1.1 in [v.image] + [3] }} {{ [v.image] + [3] == [1.1, 3] }}",
            "true true",
        ),
        (
            "{{ not v.zero }} {{ v.image is number }} {{ v.image is gt v.zero }}",
            "true true true",
        ),
        (
            "{{ v.commit|int }} {{ v.image|round }} {{ v.all[:2]|sum }} {{ v.image|abs }}",
            "123450000000 1.0 12.5 1.1",
        ),
        (
            "{{ v.all[v.two] }} {{ range(v.two)|list }} {{ v.all|batch(v.two)|first }}",
            "1.10 [0, 1] [2.50, 10]",
        ),
    ]);
}

#[test]
fn items_are_ordered_by_their_numbers_and_keep_their_spelling() {
    assert_renders(&[
        (
            "{{ v.all|sort }} {{ v.all|unique|list }}",
            "[1e0, 1.10, 1.1, 2.50, 10] [2.50, 10, 1.10, 1e0]",
        ),
        (
            "{{ v.all|min }} {{ v.all|max }} {{ v.all|select('<', 2)|list }}",
            "1e0 10 [1.10, 1.1, 1e0]",
        ),
        (
            "{{ v.hosts|sort(attribute='v', reverse=true)|join(' ', attribute='v') }}",
            "2 1.20 1.20 1.10",
        ),
        ("{{ v.hosts|selectattr('v', 'eq', 1.2)|join(attribute='id') }}", "ac"),
        (
            "{{ {'x': v.two, 'y': 1.5, 'z': v.image}|dictsort(by='value') }}",
            "[('z', 1.10), ('y', 1.5), ('x', 2e0)]",
        ),
        (
            "{% for k, hs in v.hosts|groupby('v') %}{{ k }}={{ hs|length }} {% endfor %}",
            "1.10=1 1.20=2 2=1 ",
        ),
        (
            "{% set g = v.hosts|groupby(attribute='v')|first %}{{ g.grouper }} {{ g.list[0].v }}",
            "1.10 1.10",
        ),
    ]);
}

#[test]
fn only_expressions_are_rewritten() {
    assert_renders(&[
        (
            "a ~ b { é {# {{ a ~ b #}{%- raw -%} {{ a ~ b }} {% endraw %}",
            "a ~ b { é {{ a ~ b }} ",
        ),
        (r#"{{ "a ~ \" }} é" ~ v.tls ~ '%}' 'b' }}"#, "a ~ \" }} étrue%}b"),
        ("x {{- v.two -}} y {%+ if(v.two > 1) -%} z {%- endif %}", "x2e0y z"),
        (
            "{{ {'a': {'b': v.two + 1}}.a.b }} {{ 1e-1 + v.hosts.0.v-1 > 0 }} {{ v.all.0 * 2. }}",
            "3.0 true 5.0",
        ),
        (
            "{% for (a, b) in [(1, 2), (3, v.two)] if a > b %}{{ a ~ b }}{% endfor %}",
            "32e0",
        ),
        (
            "{% set ns = namespace(n=-1) %}{% set ns.n = ns.n + v.two %}{{ ns.n }}",
            "1.0",
        ),
        (
            "{% filter upper %}{{ v.tls ~ ('!' if v.zero) }}{% endfilter %}{{ range(*[1, 3])|list }}",
            "TRUE[1, 2]",
        ),
    ]);
}

#[test]
fn a_misspelt_field_is_still_an_error_on_its_line() {
    for expression in [
        "'a' ~ v.nope",
        "v.nope + 1",
        "v.nope|upper",
        "v.nope|string",
        "'%s'|format(v.nope)",
    ] {
        let error = render_with(&format!("{{{{ v.two ~ v.two }}}}\n{{{{ {expression} }}}}"), STORED).unwrap_err();
        assert!(
            error.line() == Some(2) && error.to_string().contains("undefined"),
            "{expression}: {error}"
        );
    }
}

/// Builds a random expression that makes no text.
fn expression(rng: &mut fastrand::Rng, depth: u32) -> String {
    let pick = |rng: &mut fastrand::Rng, choices: &[&'static str]| choices[rng.usize(..choices.len())];
    if depth == 0 {
        return pick(
            rng,
            &["v.a", "v.b", "v['c']", "v.l.0", "v.l[v.b]", "2", "1.5", "1e-1", "true"],
        )
        .into();
    }
    let form = pick(
        rng,
        &[
            "A + B",
            "A-B",
            "A * B",
            "A / B",
            "A // B",
            "A % B",
            "A ** B",
            "A == B",
            "A != B",
            "A < B",
            "A>=B",
            "-A",
            "(A)",
            "(not A)",
            "A and B",
            "A or B",
            "(A if B else v.a)",
            "A in v.l",
            "A not in [B]",
            "A|abs",
            "A|round(1)",
            "[A, B]|max",
            "([A, B]|sort)[0]",
            "(A is gt B)",
            "A is not eq(B)",
            "(A is float)",
            "A",
        ],
    );
    form.replace('A', &expression(rng, depth - 1))
        .replace('B', &expression(rng, depth - 1))
}

#[test]
fn spelled_numbers_compute_as_the_library_computes_with_plain_ones() {
    let mut library = Environment::new();
    library.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    let plain = context! { v => context! { a => 1.1, b => 2.0, c => 0.0, l => Value::from(vec![0.5, 1.1, 30.0]) } };
    let spelled = r#"{"a":1.10,"b":2e0,"c":0.00,"l":[5e-1,1.100,3E1]}"#;
    let mut computed = 0;
    for seed in 0..2000 {
        let source = format!(
            "{{{{ ({})|float }}}}",
            expression(&mut fastrand::Rng::with_seed(seed), 3)
        );
        let expected = library.render_str(&source, plain.clone()).map_err(|error| error.kind());
        computed += usize::from(expected.is_ok());
        assert_eq!(
            render_with(&source, spelled).map_err(|error| error.kind()),
            expected,
            "{}",
            rewrite(&source)
        );
    }
    assert!(computed > 1000, "only {computed} expressions were valid");
}

#[test]
fn fuzz_a_valid_template_stays_valid() {
    let library = Environment::new();
    let seeds = [
        "a{# b #}{% raw %}{{ c{% endraw %}{{- -v.a[1:n] ~ 'é\\'' ~ f(x=1e-3, *y)|g(z) is not in w -}}",
        "{% for k, x in {'a': b * c}|items if x not in d %}{% set y = k.0 > 1 %}{% endfor %}",
    ];
    waypost_fuzz::fuzz(&seeds, |bytes| {
        let source = String::from_utf8_lossy(bytes);
        let is_valid = library.template_from_str(&source).is_ok();
        if is_valid {
            let rewritten = rewrite(&source);
            assert!(
                library.template_from_str(&rewritten).is_ok(),
                "{source} became {rewritten}"
            );
        }
        is_valid
    });
}

#[test]
fn merge_base64_and_toyaml_keep_the_spelling() {
    assert_renders(&[
        (
            "{{ v.mixed|merge({'a': none, 'z': v.image})|tojson }}",
            r#"{"b":2.50,"c":[false,null],"z":1.10}"#,
        ),
        ("{{ v.image|b64encode }} {{ 'w6\nk='|b64decode }}", "MS4xMA== é"),
        (
            "{{ {'m': v.mixed, 'no': [v.hosts[0], [], 'on', '1', 'a b']}|toyaml }}",
            "m:\n  b: 2.50\n  a: 3\n  c:\n    - false\n    - null\n\"no\":\n  - id: a\n    v: 1.20\n  - []\n  - \"on\"\n  - \"1\"\n  - \"a b\"",
        ),
    ]);
    for source in [
        "v.typo|toyaml",
        "v|merge(v.typo)",
        "v.typo|b64encode",
        "'!'|b64decode",
        "'/w=='|b64decode",
    ] {
        assert!(render_with(&format!("{{{{ {source} }}}}"), STORED).is_err(), "{source}");
    }
}

#[test]
fn what_toyaml_writes_reads_back_as_the_same_value() {
    fn random(rng: &mut fastrand::Rng, depth: u8) -> serde_json::Value {
        let pieces = [
            "a", "no", "null", "1", "e", ".", "-", " ", ": ", "#", "\n", "\"", "\\", "\u{85}", "\u{7f}", "é", "<<", "~",
        ];
        let text = |rng: &mut fastrand::Rng| String::from_iter((0..rng.u8(..3)).map(|_| rng.choice(pieces).unwrap()));
        match rng.u8(..if depth < 3 { 5 } else { 3 }) {
            0 => rng.i8(..).into(),
            1 | 2 => text(rng).into(),
            3 => (0..rng.u8(..3)).map(|_| random(rng, depth + 1)).collect(),
            _ => (0..rng.u8(..3)).map(|_| (text(rng), random(rng, depth + 1))).collect(),
        }
    }
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let json = random(&mut rng, 0).to_string();
        let yaml = render_with("{{ v|toyaml }}", &json).unwrap();
        let read = crate::tools::files::Format::Yaml.parse(yaml.as_bytes()).unwrap();
        assert_eq!(read.decode::<serde_json::Value>().unwrap().to_string(), json, "{yaml}");
    }
}
