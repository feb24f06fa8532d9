project:
  output-dir: _output
  render: [index.qmd]
  post-render: finish.py

bibliography: references.bib
number-sections: true
toc: true
toc-depth: 1
execute:
  echo: false
  output: asis
  daemon: false

format:
  html:
    embed-resources: true
    html-math-method: mathml
    toc-location: right-body
    format-links: false # they would call the PDF "Typst"
    other-links: [{text: PDF, href: index.pdf, icon: file-pdf}]
    anchor-sections: false
    css: paper.css
  typst:
    citeproc: true # or the references would follow the appendices
    papersize: a4
    fontsize: 10pt
    margin: {x: 2.2cm, y: 2.2cm}
    include-in-header:
      text: |
        #show table: set text(size: 8pt, hyphenate: false)
        #show table: set par(justify: false)
        #set table(inset: (x: 4pt, y: 2.6pt), stroke: (_, y) => if y == 0 { (bottom: 0.5pt) })
        #show figure.caption: set block(sticky: true)
        #show link: set text(fill: rgb("#015f94"))
