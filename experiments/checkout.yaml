title: One-page checkout
owner: payments
hypothesis: Fewer steps raise revenue, most of all on phones.
notes: "Simulated data. The true lift in revenue is +11%: +20% on iOS and Android, and none on the web."
tags: [checkout]
assignment: exposures
where: experiment = 'checkout'
variant: variant
control: control
split: {control: 50, one_page: 50}
start: 2026-03-02
end: 2026-03-29
primary: [revenue]
guardrails: {latency_p90: 3%}
secondary: [orders, order_value, checked_out, visits]
segments: [platform, users.country]
covariates: [users.age, users.is_new]
cate: true
mde: 5%
