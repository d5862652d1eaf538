title: Wishlist (opt-in)
owner: discovery
hypothesis: People who keep a wishlist come back to buy from it.
notes: Simulated data. The true lift in revenue is +8%, and the keenest customers opt in.
tags: [retention]
assignment: users
where: offered_wishlist
adoption: {source: wishlist_adds, within: 7d}
start: 2026-03-02
end: 2026-03-29
primary: [revenue]
secondary: [orders]
covariates: [age, country, visits]
