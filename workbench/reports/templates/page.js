// Draws one figure at a time, so that the text can be read meanwhile.
(async () => {
  const figures = JSON.parse(document.getElementById("figures").textContent);
  for (const [index, holder] of document.querySelectorAll(".plot").entries()) {
    await new Promise((resume) => setTimeout(resume));
    delete figures[index].layout.width;
    try {
      await Plotly.newPlot(holder, figures[index]);
    } catch (error) {
      holder.textContent = `This figure could not be drawn: ${error}`;
      console.error(error);
    }
  }
  document.querySelector("main").setAttribute("aria-busy", "false");
})();
