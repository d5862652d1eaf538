title: Free-shipping banner
owner: growth
hypothesis: Showing the threshold for free shipping raises revenue.
notes: Simulated data. There is no true effect, and the banner loses exposures on Android.
tags: [checkout]
assignment: exposures
where: experiment = 'free_shipping'
variant: variant
control: control
split: {control: 50, banner: 50}
start: 2026-03-02
end: 2026-03-29
primary: [revenue]
secondary: [orders]
segments: [platform]
