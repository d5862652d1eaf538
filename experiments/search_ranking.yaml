title: Learned search ranking
owner: discovery
hypothesis: Better results bring more people to the cart.
notes: Simulated data. There is no true effect.
tags: [search]
assignment: exposures
where: experiment = 'search_ranking'
variant: variant
control: control
split: {control: 50, learned: 50}
start: 2026-03-02
end: 2026-03-29
primary: [carted]
secondary: [revenue, converted, visits]
segments: [platform]
mde: 4%
